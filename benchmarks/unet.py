"""A training step of a diffusion model's U-Net, in wgtensor and in PyTorch with the same weights."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any

import wgtensor as wg
from benchmarks.harness import (
    DEVICE,
    Row,
    check,
    is_small,
    normal,
    peer_seconds,
    release_memory,
    seconds,
    to_peer,
    torch,
)
from wgtensor import nn, optim

CONTEXT = 128


def build(nn: ModuleType, concat: Callable[..., Any], widths: tuple[int, ...]) -> Any:
    """The two libraries name their layers alike, so the same model code serves both."""

    def normed_convolution(inputs: int, outputs: int) -> Any:
        norm = nn.GroupNorm(min(inputs // 4, 32), inputs)
        return nn.Sequential(norm, nn.SiLU(), nn.Conv2d(inputs, outputs, 3, padding=1))

    class Block(nn.Module):
        def __init__(self, inputs: int, outputs: int) -> None:
            super().__init__()
            self.first, self.second = normed_convolution(inputs, outputs), normed_convolution(outputs, outputs)
            self.shift = nn.Linear(CONTEXT, outputs)
            self.shortcut = nn.Identity() if inputs == outputs else nn.Conv2d(inputs, outputs, 1)

        def forward(self, x: Any, context: Any) -> Any:
            shortcut, shift = self.shortcut(x), self.shift(context)[:, :, None, None]
            return self.second(self.first(x) + shift) + shortcut

    class Level(nn.Module):
        """Two blocks on the way down and two on the way up, around the levels of half the size."""

        def __init__(self, inputs: int, width: int, *deeper: int) -> None:
            super().__init__()
            self.encoder = nn.ModuleList([Block(inputs, width), Block(width, width)])
            self.inner = Level(width, *deeper) if deeper else None
            if deeper:
                self.down = nn.Conv2d(width, width, 3, stride=2, padding=1)
                self.up = nn.ConvTranspose2d(deeper[0], width, 4, stride=2, padding=1)
            self.decoder = nn.ModuleList([Block(2 * width, width), Block(2 * width, width)])

        def forward(self, x: Any, context: Any) -> Any:
            skips = []
            for block in self.encoder:
                x = block(x, context)
                skips.append(x)
            if self.inner is not None:
                x = self.up(self.inner(self.down(x), context))
            for block in self.decoder:
                x = block(concat([x, skips.pop()], 1), context)
            return x

    class UNet(nn.Module):
        """Maps noisy images (batch, 3, height, width) and their time steps' features (batch, CONTEXT) to the noise."""

        def __init__(self) -> None:
            super().__init__()
            self.time = nn.Sequential(nn.Linear(CONTEXT, CONTEXT), nn.SiLU())
            self.stem = nn.Conv2d(3, widths[0], 3, padding=1)
            self.levels = Level(widths[0], *widths)
            self.head = normed_convolution(widths[0], 3)

        def forward(self, x: Any, times: Any) -> Any:
            return self.head(self.levels(self.stem(x), self.time(times)))

    return UNet()


def denoising_step(model: Any, optimizer: Any, mse_loss: Any) -> Callable[..., Any]:
    def step(images: Any, times: Any, noise: Any) -> Any:
        optimizer.zero_grad()
        loss = mse_loss(model(images, times), noise)
        loss.backward()
        optimizer.step()
        return loss

    return step


def _row(widths: tuple[int, ...], batch: int, side: int, at_most: float | None) -> Row:
    model, twin = build(nn, wg.concat, widths), build(torch.nn, torch.cat, widths).to(DEVICE)
    twin.load_state_dict({name: to_peer(each.numpy()) for name, each in model.state_dict().items()})
    step = wg.capture(denoising_step(model, optim.AdamW(model.parameters(), 1e-4), nn.functional.mse_loss))
    peer = denoising_step(twin, torch.optim.AdamW(twin.parameters(), 1e-4, fused=True), torch.nn.functional.mse_loss)
    ours, theirs = zip(normal(batch, 3, side, side), normal(batch, CONTEXT), normal(batch, 3, side, side), strict=True)
    for _ in range(3):
        check("U-Net", step(*ours), peer(*theirs), 1e-3)
    times = seconds(lambda: step(*ours)), peer_seconds(lambda: peer(*theirs))
    if not step.is_replaying:
        raise AssertionError(f"the step was not replayed: {step.why_not_replaying}")
    return Row(f"U-Net step, batch {batch}, {side}×{side}, captured", "ms", 1e3 * times[0], 1e3 * times[1], at_most)


def unet() -> Iterator[Row]:
    if torch is None:
        return
    widths, batch, side = ((4, 8), 1, 4) if is_small() else ((64, 128, 256), 16, 64)
    yield _row(widths, batch, side, 1.3)
    release_memory()
    yield _row(widths, 10 * batch, side, None)
