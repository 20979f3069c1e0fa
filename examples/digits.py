"""A convolutional classifier for scikit-learn's 8×8 handwritten digits. It needs scikit-learn.

python examples/digits.py
"""

import argparse

import numpy as np
from sklearn.datasets import load_digits

import wgtensor as wg
import wgtensor.nn.functional as F
from wgtensor import nn, optim

HELD_OUT = 357
BATCH = 48


def make_model():
    return nn.Sequential(
        nn.Conv2d(1, 12, 3, padding="same", bias=False),
        nn.BatchNorm2d(12),
        nn.ReLU(),
        nn.MaxPool2d(2),
        nn.Conv2d(12, 24, 3, padding="same", bias=False),
        nn.BatchNorm2d(24),
        nn.ReLU(),
        nn.Flatten(),
        nn.Linear(24 * 4 * 4, 10),
    )


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--epochs", type=int, default=4, help="passes over the training images (default: 4)")
    parser.add_argument("--seed", type=int, default=0, help="for the split, the order and the weights (default: 0)")
    args = parser.parse_args(argv)

    wg.random.seed(args.seed)
    random, digits = np.random.default_rng(args.seed), load_digits()
    images, labels = digits.images[:, None] / 16, digits.target
    test, train = np.split(random.permutation(len(labels)), [HELD_OUT])

    model = make_model()
    optimizer = optim.AdamW(model.parameters(), lr=0.01)
    schedule = optim.lr_scheduler.CosineAnnealingLR(optimizer, max(args.epochs, 1))

    @wg.capture
    def step(images, labels):
        optimizer.zero_grad()
        loss = F.cross_entropy(model(images), labels)
        loss.backward()
        optimizer.step()
        return loss

    for epoch in range(1, args.epochs + 1):
        batches = random.permutation(train).reshape(-1, BATCH)
        losses = [step(wg.tensor(images[batch]), wg.tensor(labels[batch])).item() for batch in batches]
        schedule.step()
        print(f"epoch {epoch}: loss {np.mean(losses):.4f}")

    model.eval()
    with wg.no_grad():
        right = model(images[test]).argmax(axis=1) == labels[test]
    print(f"accuracy on {HELD_OUT} held-out digits: {right.mean().item():.1%}")


if __name__ == "__main__":
    main()
