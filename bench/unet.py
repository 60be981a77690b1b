"""A U-Net (Ronneberger et al.) in its usual padded form, with batch normalisation."""

from __future__ import annotations

import torch
from torch import nn

WIDTHS = (32, 64, 128, 256, 512)


def _double_convolution(inputs: int, outputs: int) -> nn.Module:
    layers: list[nn.Module] = []
    for channels in (inputs, outputs):
        convolution = nn.Conv2d(channels, outputs, 3, padding=1, bias=False)
        layers += [convolution, nn.BatchNorm2d(outputs), nn.ReLU()]
    return nn.Sequential(*layers)


class UNet(nn.Module):
    def __init__(self, classes: int = 2) -> None:
        super().__init__()
        rising = WIDTHS[-2::-1]
        self.down = nn.ModuleList(map(_double_convolution, (3, *WIDTHS), WIDTHS))
        self.up = nn.ModuleList(nn.ConvTranspose2d(2 * width, width, 2, 2) for width in rising)
        self.mix = nn.ModuleList(_double_convolution(2 * width, width) for width in rising)
        self.head = nn.Conv2d(WIDTHS[0], classes, 1)

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        skips: list[torch.Tensor] = []
        for down in self.down:
            x = down(nn.functional.max_pool2d(x, 2) if skips else x)
            skips.append(x)
        for up, mix, skip in zip(self.up, self.mix, skips[-2::-1], strict=True):
            x = mix(torch.cat([up(x), skip], 1))
        logits: torch.Tensor = self.head(x)
        return logits
