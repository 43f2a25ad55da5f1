"""The PyTorch models of cases_networks.py."""

from torch import nn


def convolution(inputs: int, outputs: int, size: int, stride: int = 1, groups: int = 1) -> nn.Module:
    return nn.Sequential(
        nn.Conv2d(inputs, outputs, size, stride, size // 2, groups=groups, bias=False), nn.BatchNorm2d(outputs)
    )


class Residual(nn.Module):
    def __init__(self, *layers: nn.Module, shortcut: nn.Module | None = None):
        super().__init__()
        self.body = nn.Sequential(*layers)
        self.shortcut = shortcut or nn.Identity()

    def forward(self, x):
        return self.body(x) + self.shortcut(x)


class SqueezeExcite(nn.Module):
    def __init__(self, width: int):
        super().__init__()
        self.gate = nn.Sequential(
            nn.AdaptiveAvgPool2d(1), nn.Conv2d(width, 4, 1), nn.ReLU(), nn.Conv2d(4, width, 1), nn.Hardsigmoid()
        )

    def forward(self, x):
        return x * self.gate(x)


def classifier(width: int) -> nn.Module:
    return nn.Sequential(nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Dropout(), nn.Linear(width, 10))


def resnet() -> nn.Module:
    return nn.Sequential(
        convolution(3, 8, 7, stride=2),
        nn.ReLU(),
        nn.MaxPool2d(3, 2, 1),
        Residual(convolution(8, 8, 3), nn.ReLU(), convolution(8, 8, 3)),
        nn.ReLU(),
        Residual(convolution(8, 16, 3, 2), nn.ReLU(), convolution(16, 16, 3), shortcut=convolution(8, 16, 1, 2)),
        nn.ReLU(),
        classifier(16),
    )


def mobilenet() -> nn.Module:
    def bottleneck(inputs: int, outputs: int, size: int, stride: int) -> list[nn.Module]:
        wide = 3 * inputs
        depthwise = convolution(wide, wide, size, stride, groups=wide)
        expand = convolution(inputs, wide, 1)
        return [expand, nn.ReLU6(), depthwise, nn.Hardswish(), SqueezeExcite(wide), convolution(wide, outputs, 1)]

    return nn.Sequential(
        convolution(3, 8, 3, stride=2),
        nn.Hardswish(),
        *bottleneck(8, 12, 3, stride=2),
        Residual(*bottleneck(12, 12, 5, stride=1)),
        classifier(12),
    )


def encoder() -> nn.Module:
    layers = [nn.TransformerEncoderLayer(16, 2, 32, activation="gelu", batch_first=True) for _ in range(2)]
    return nn.Sequential(nn.Embedding(50, 16), *layers, nn.Linear(16, 5), nn.LogSoftmax(-1))
