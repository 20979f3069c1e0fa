"""A denoising diffusion model: a small U-Net learns to draw scikit-learn's 8×8 digits. It needs scikit-learn.

python examples/diffusion.py
"""

import argparse
import math

import numpy as np
from sklearn.datasets import load_digits

import wgtensor as wg
import wgtensor.nn.functional as F
from wgtensor import nn, optim

BATCH = 32
WIDTH = 16
CONTEXT = 32
SAMPLING_STEPS = 10
SHADES = " .:+#@"


class Block(nn.Module):
    """A residual convolution that is told the noise level and the digit."""

    def __init__(self, channels):
        super().__init__()
        self.norm = nn.GroupNorm(4, channels)
        self.shift = nn.Linear(CONTEXT, channels)
        self.conv = nn.Conv2d(channels, channels, 3, padding=1)

    def forward(self, x, context):
        return x + self.conv(F.silu(self.norm(x) + self.shift(context)[:, :, None, None]))


class UNet(nn.Module):
    def __init__(self):
        super().__init__()
        self.time, self.digit = nn.Linear(1, CONTEXT), nn.Embedding(10, CONTEXT)
        self.first = nn.Conv2d(1, WIDTH, 1)
        self.before, self.middle, self.after = Block(WIDTH), Block(2 * WIDTH), Block(WIDTH)
        self.down = nn.Conv2d(WIDTH, 2 * WIDTH, 4, stride=2, padding=1)
        self.up = nn.ConvTranspose2d(2 * WIDTH, WIDTH, 4, stride=2, padding=1)
        self.join = nn.Conv2d(2 * WIDTH, WIDTH, 3, padding=1)
        self.last = nn.Conv2d(WIDTH, 1, 1)

    def forward(self, x, angles, labels):
        context = wg.sin(4 * self.time(angles.reshape(-1, 1))) + self.digit(labels)
        skip = self.before(self.first(x), context)
        x = self.up(self.middle(self.down(skip), context))
        return self.last(self.after(self.join(wg.concat([x, skip], axis=1)), context))


def turned(images, noise, angles):
    """A mixture of the two, and its derivative by the angle. At 0 it is the images, and at a right angle the noise."""
    cos, sin = wg.cos(angles), wg.sin(angles)
    return cos * images + sin * noise, cos * noise - sin * images


def train(model, images, labels, steps, random):
    optimizer = optim.AdamW(model.parameters(), lr=0.006)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, max(steps, 1))

    @wg.capture
    def step(images, labels):
        angles = wg.random.uniform(0, math.pi / 2, size=(len(images), 1, 1, 1))
        noisy, velocity = turned(images, wg.random.normal(size=images.shape), angles)
        optimizer.zero_grad()
        loss = F.mse_loss(model(noisy, angles, labels), velocity)
        loss.backward()
        optimizer.step()
        return loss

    for number in range(1, steps + 1):
        batch = random.integers(len(images), size=BATCH)
        loss = step(wg.tensor(images[batch]), wg.tensor(labels[batch]))
        schedule.step()
        if number == 1 or number % 100 == 0:
            print(f"step {number}: loss {loss.item():.3f}")


@wg.no_grad()
def sample(model, labels):
    """Starts from noise, and turns it back along the velocity that the model predicts."""
    x, turn = wg.random.normal(size=(len(labels), 1, 8, 8)), math.pi / 2 / SAMPLING_STEPS
    for level in range(SAMPLING_STEPS, 0, -1):
        velocity = model(x, wg.full(len(labels), level * turn), labels)
        x = math.cos(turn) * x - math.sin(turn) * velocity
    return x.clip(-1, 1).numpy()


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=400, help="training steps (default: 400)")
    parser.add_argument("--seed", type=int, default=0, help="for the weights, the order and the noise (default: 0)")
    args = parser.parse_args(argv)

    wg.random.seed(args.seed)
    digits, model = load_digits(), UNet()
    images, wanted = digits.images[:, None] / 8 - 1, np.arange(100) % 10
    train(model, images, digits.target, args.steps, np.random.default_rng(args.seed))
    samples = sample(model, wg.tensor(wanted))

    for row in np.hstack(np.rint((samples[:10, 0] + 1) / 2 * (len(SHADES) - 1)).astype(int)):
        print("".join(SHADES[shade] for shade in row))
    distances = ((samples.reshape(-1, 1, 64) - images.reshape(-1, 64)) ** 2).mean(-1) ** 0.5
    nearest = distances.argmin(1)
    print(f"samples whose nearest real digit is the one asked for: {np.mean(digits.target[nearest] == wanted):.0%}")
    print(f"root mean square distance to it: {distances.min(1).mean():.2f}")
    print(f"different nearest digits among {len(wanted)} samples: {len(set(nearest))}")


if __name__ == "__main__":
    main()
