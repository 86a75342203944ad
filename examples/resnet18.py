"""Names what a photo shows, with timm's ResNet-18 from Hugging Face: `python resnet18.py PHOTO`.

It needs huggingface_hub.
"""

import argparse
import json
from pathlib import Path

from huggingface_hub import hf_hub_download
from PIL import Image, ImageOps

import ndfuse as nf
from ndfuse import nn
from ndfuse.nn.functional import max_pool2d, relu, softmax

REPOSITORY = "timm/resnet18.a1_in1k"
NAMES_REPOSITORY = "microsoft/resnet-50"  # it has the same classes, and its configuration names them
SIDE, CROPPED_SHARE = 224, 0.95
MEAN, DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


class Block(nn.Module):
    """Two convolutions, added to their input. A block that halves the size also doubles the channels."""

    def __init__(self, inputs, outputs):
        super().__init__()
        stride = outputs // inputs
        self.conv1, self.bn1 = nn.Conv2d(inputs, outputs, 3, stride, 1, bias=False), nn.BatchNorm2d(outputs)
        self.conv2, self.bn2 = nn.Conv2d(outputs, outputs, 3, 1, 1, bias=False), nn.BatchNorm2d(outputs)
        self.downsample = nn.Sequential()
        if stride > 1:
            self.downsample = nn.Sequential(nn.Conv2d(inputs, outputs, 1, stride, bias=False), nn.BatchNorm2d(outputs))

    def forward(self, x):
        return relu(self.bn2(self.conv2(relu(self.bn1(self.conv1(x))))) + self.downsample(x))


class ResNet18(nn.Module):
    """From images of `(batch, 3, height, width)` to a score for each class."""

    def __init__(self, classes=1000):
        super().__init__()
        self.conv1, self.bn1 = nn.Conv2d(3, 64, 7, 2, 3, bias=False), nn.BatchNorm2d(64)
        self.layer1, self.layer2, self.layer3, self.layer4 = (
            nn.Sequential(Block(max(width // 2, 64), width), Block(width, width)) for width in (64, 128, 256, 512)
        )
        self.fc = nn.Linear(512, classes)

    def forward(self, x):
        x = max_pool2d(relu(self.bn1(self.conv1(x))), 3, 2, 1)
        return self.fc(self.layer4(self.layer3(self.layer2(self.layer1(x)))).mean(axis=(2, 3)))


def pretrained():
    model = ResNet18()
    model.load_state_dict(nf.io.load(hf_hub_download(REPOSITORY, "model.safetensors")))
    return model.eval()


def prepared(path):
    """The middle square of a photo as the network takes it, in a batch of one."""
    with Image.open(path) as photo:
        upright = ImageOps.exif_transpose(photo).convert("RGB")
    square = ImageOps.fit(upright, (SIDE, SIDE), Image.Resampling.BICUBIC, bleed=(1 - CROPPED_SHARE) / 2)
    pixels = (nf.asarray(square, nf.float32) / 255 - nf.array(MEAN, nf.float32)) / nf.array(DEVIATION, nf.float32)
    return pixels.transpose(2, 0, 1)[None]


def main(path):
    scores = pretrained()(prepared(path))[0]
    chances = softmax(scores, 0)
    names = json.loads(Path(hf_hub_download(NAMES_REPOSITORY, "config.json")).read_bytes())["id2label"]
    for label in nf.argsort(-scores)[:5].tolist():
        print(f"{chances[label]:6.1%}  {names[str(label)]}")
    return scores


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("photo")
    main(parser.parse_args().photo)
