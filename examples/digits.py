"""Trains a small convolutional network to read scikit-learn's handwritten digits. It needs scikit-learn."""

from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

import ndfuse as nf
from ndfuse import nn


def network():
    return nn.Sequential(
        nn.Conv2d(1, 32, 3, padding=1),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Flatten(),
        nn.Linear(32 * 4 * 4, 128),
        nn.ReLU(),
        nn.Dropout(0.2),
        nn.Linear(128, 10),
    )


def loss_of(model, images, labels):
    return nn.functional.cross_entropy(model(images), labels, label_smoothing=0.05)


def main(epochs=15, batch=64, seed=0):
    digits = load_digits()
    pixels = (digits.images[:, None] / 16).astype("float32")
    parts = train_test_split(pixels, digits.target, stratify=digits.target, random_state=seed)
    images, held_images, labels, held_labels = map(nf.asarray, parts)

    nf.random.seed(seed)
    model, steps = network(), len(images) // batch
    opt = nf.optim.AdamW(model)
    schedule = nf.optim.lr_scheduler.OneCycleLR(opt, max_lr=0.01, epochs=epochs, steps_per_epoch=steps)

    @nf.compile
    def train(chosen):
        loss, grads = nf.value_and_grad(loss_of)(model, images[chosen], labels[chosen])
        nf.optim.clip_grad_norm_(grads, 1.0)
        opt.step(grads)
        schedule.step()
        return loss

    for epoch in range(epochs):
        batches = nf.random.permutation(len(images))[: steps * batch].reshape(steps, batch)
        print(f"epoch {epoch + 1:2}: loss {sum(float(train(chosen.copy())) for chosen in batches) / steps:.3f}")

    accuracy = float((model.eval()(held_images).argmax(axis=1) == held_labels).mean())
    print(f"{accuracy:.1%} of {len(held_labels)} held-out digits are read correctly")
    return accuracy, train.traces


if __name__ == "__main__":
    main()
