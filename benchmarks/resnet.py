"""ResNet-18 in wgtensor and in PyTorch, with torchvision's `state_dict` keys."""

from __future__ import annotations

from types import ModuleType
from typing import Any

import torch

import wgtensor.nn

__all__ = ["ResNet18", "TorchResNet18"]


def _resnet18(nn: ModuleType) -> type:
    """The two libraries name their layers alike, so the same model code serves both."""

    class Block(nn.Module):
        def __init__(self, inputs: int, outputs: int, stride: int) -> None:
            super().__init__()
            self.conv1 = nn.Conv2d(inputs, outputs, 3, stride, padding=1, bias=False)
            self.bn1 = nn.BatchNorm2d(outputs)
            self.conv2 = nn.Conv2d(outputs, outputs, 3, padding=1, bias=False)
            self.bn2 = nn.BatchNorm2d(outputs)
            self.downsample = nn.Identity()
            if stride > 1:
                projection = nn.Conv2d(inputs, outputs, 1, stride, bias=False)
                self.downsample = nn.Sequential(projection, nn.BatchNorm2d(outputs))

        def forward(self, x: Any) -> Any:
            shortcut = self.downsample(x)
            x = nn.functional.relu(self.bn1(self.conv1(x)))
            return nn.functional.relu(self.bn2(self.conv2(x)) + shortcut)

    def stage(inputs: int, outputs: int, stride: int) -> Any:
        return nn.Sequential(Block(inputs, outputs, stride), Block(outputs, outputs, 1))

    class ResNet18(nn.Module):
        """Maps images (batch, 3, height, width) to logits (batch, num_classes)."""

        def __init__(self, num_classes: int = 1000) -> None:
            super().__init__()
            self.conv1 = nn.Conv2d(3, 64, 7, stride=2, padding=3, bias=False)
            self.bn1 = nn.BatchNorm2d(64)
            self.maxpool = nn.MaxPool2d(3, stride=2, padding=1)
            self.layer1 = stage(64, 64, 1)
            self.layer2 = stage(64, 128, 2)
            self.layer3 = stage(128, 256, 2)
            self.layer4 = stage(256, 512, 2)
            self.avgpool = nn.AdaptiveAvgPool2d(1)
            self.fc = nn.Linear(512, num_classes)

        def forward(self, x: Any) -> Any:
            x = self.maxpool(nn.functional.relu(self.bn1(self.conv1(x))))
            x = self.layer4(self.layer3(self.layer2(self.layer1(x))))
            return self.fc(self.avgpool(x).reshape(x.shape[:2]))

    return ResNet18


ResNet18 = _resnet18(wgtensor.nn)
TorchResNet18 = _resnet18(torch.nn)
