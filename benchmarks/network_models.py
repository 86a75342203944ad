"""The networks that `networks.py` times. Each is built from `nn`, which is ndfuse's or PyTorch's."""

CLASSES = 10


def perceptron(nn):
    hidden = nn.Linear(784, 256), nn.ReLU(), nn.Linear(256, 128), nn.ReLU()
    return nn.Sequential(*hidden, nn.Linear(128, CLASSES))


def normalised(nn, inputs, outputs, size, stride=1):
    return nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False), nn.BatchNorm2d(outputs)


def convolutional(nn):
    stages = (nn.Sequential(*normalised(nn, *widths, 3), nn.ReLU(), nn.MaxPool2d(2)) for widths in ((3, 32), (32, 64)))
    return nn.Sequential(*stages, nn.Flatten(), nn.Linear(4096, CLASSES))


def recurrent(nn):
    class LastState(nn.LSTM):
        def forward(self, x):
            states, _ = super().forward(x)
            return states[:, -1]

    return nn.Sequential(LastState(32, 128, batch_first=True), nn.Linear(128, CLASSES))


def transformer(nn):
    layers = (nn.TransformerEncoderLayer(128, 4, 512, 0.0, "gelu", batch_first=True) for _ in range(2))
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(8192, CLASSES))


def resnet18(nn):
    class Residual(nn.Module):
        def __init__(self, inputs, outputs):
            super().__init__()
            stride = outputs // inputs
            first, second = normalised(nn, inputs, outputs, 3, stride), normalised(nn, outputs, outputs, 3)
            self.branch = nn.Sequential(*first, nn.ReLU(), *second)
            self.skip = nn.Sequential(*(normalised(nn, inputs, outputs, 1, stride) if stride > 1 else ()))

        def forward(self, x):
            return nn.functional.relu(self.branch(x) + self.skip(x))

    widths = [64, 64, 64, 128, 128, 256, 256, 512, 512]
    stem = *normalised(nn, 3, 64, 7, 2), nn.ReLU(), nn.MaxPool2d(3, 2, 1)
    head = nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(512, 1000)
    return nn.Sequential(*stem, *map(Residual, widths, widths[1:]), *head)


# Each with the shape of its input.
TRAINING = {
    "perceptron": (perceptron, (128, 784)),
    "convolutional": (convolutional, (64, 3, 32, 32)),
    "recurrent": (recurrent, (32, 50, 32)),
    "transformer": (transformer, (16, 64, 128)),
}
INFERENCE = {"resnet18": (resnet18, (1, 3, 224, 224))}
