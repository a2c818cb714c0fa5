"""ESPNet (Mehta et al., 2018) with p = 2 and q = 8, a network that labels every pixel."""

from itertools import accumulate

import torch
from torch import nn

DILATIONS = (1, 2, 4, 8, 16)


def conv1x1(inputs: int, outputs: int) -> nn.Module:
    return nn.Conv2d(inputs, outputs, 1, bias=False)


def conv3x3(inputs: int, outputs: int, stride: int = 1, dilation: int = 1) -> nn.Module:
    return nn.Conv2d(inputs, outputs, 3, stride, padding=dilation, dilation=dilation, bias=False)


def upsample(channels: int) -> nn.Module:
    return nn.ConvTranspose2d(channels, channels, 2, stride=2, bias=False)


def norm(channels: int) -> nn.Module:
    return nn.BatchNorm2d(channels, eps=1e-3)


def norm_prelu(channels: int) -> nn.Module:
    return nn.Sequential(norm(channels), nn.PReLU(channels))


def concat(*maps: torch.Tensor) -> torch.Tensor:
    return torch.cat(maps, dim=1)


class Esp(nn.Module):
    """Narrows its input, and joins five dilated convolutions of that."""

    def __init__(self, inputs: int, outputs: int, down: bool = False) -> None:
        super().__init__()
        width, spare = divmod(outputs, len(DILATIONS))
        self.narrow = conv3x3(inputs, width, stride=2) if down else conv1x1(inputs, width)
        self.dense = conv3x3(width, width + spare)
        self.dilated = nn.ModuleList(conv3x3(width, width, dilation=d) for d in DILATIONS[1:])
        self.finish = norm_prelu(outputs)
        self.residual = inputs == outputs and not down

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        narrow = self.narrow(x)
        y = concat(self.dense(narrow), *accumulate(conv(narrow) for conv in self.dilated))
        return self.finish(x + y if self.residual else y)


class EspNet(nn.Module):
    def __init__(self, classes: int) -> None:
        super().__init__()
        self.shrink = nn.AvgPool2d(3, stride=2, padding=1)
        self.level1 = nn.Sequential(conv3x3(3, 16, stride=2), norm_prelu(16))
        self.b1 = norm_prelu(16 + 3)
        self.level2_0 = Esp(16 + 3, 64, down=True)
        self.level2 = nn.Sequential(*(Esp(64, 64) for _ in range(2)))
        self.b2 = norm_prelu(2 * 64 + 3)
        self.level3_0 = Esp(2 * 64 + 3, 128, down=True)
        self.level3 = nn.Sequential(*(Esp(128, 128) for _ in range(8)))
        self.b3 = norm_prelu(2 * 128)
        self.up_l3 = nn.Sequential(conv1x1(2 * 128, classes), norm(classes), upsample(classes))
        self.level3_c = conv1x1(2 * 64 + 3, classes)
        self.combine = nn.Sequential(norm_prelu(2 * classes), Esp(2 * classes, classes))
        self.up_l2 = nn.Sequential(upsample(classes), norm_prelu(classes))
        self.conv = nn.Sequential(conv3x3(classes + 16, classes), norm_prelu(classes))
        self.classifier = upsample(classes)

    def forward(self, image: torch.Tensor) -> torch.Tensor:
        small = self.shrink(image)
        first = self.level1(image)
        second = self.level2_0(self.b1(concat(first, small)))
        second = self.b2(concat(self.level2(second), second, self.shrink(small)))
        third = self.level3_0(second)
        third = self.up_l3(self.b3(concat(third, self.level3(third))))
        y = self.up_l2(self.combine(concat(self.level3_c(second), third)))
        return self.classifier(self.conv(concat(y, first)))
