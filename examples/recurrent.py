"""A recurrent network whose Python control flow depends on its data, so each step has another graph.

It reads a sequence of digits up to a stop symbol and names the first one. Before it answers it ponders:
it runs a second cell until it is sure, or has run out of patience.

    python examples/recurrent.py
"""

import argparse

import numpy as np

import wgtensor as wg
import wgtensor.nn.functional as F
from wgtensor import nn, optim

DIGITS = 4
STOP = DIGITS
MAX_LENGTH = 6
PATIENCE = 3
SURE = 0.8


class Recaller(nn.Module):
    def __init__(self, width=32):
        super().__init__()
        self.embedding = nn.Embedding(DIGITS + 1, width)
        self.reader = nn.GRU(width, width, batch_first=True)
        self.thinker = nn.GRUCell(width, width)
        self.head = nn.Linear(width, DIGITS)

    def forward(self, sequences):
        """The logits for each sequence's first digit, and how many extra turns they took."""
        _, (state,) = self.reader(self.embedding(sequences), lengths=(sequences != STOP).sum(axis=1))

        turns = 0
        while turns < PATIENCE and wg.softmax(self.head(state)).max(axis=1).mean() < SURE:
            state = self.thinker(self.embedding(wg.full(len(sequences), STOP)), state)
            turns += 1
        return self.head(state), turns


def make_batch(random, size):
    """Sequences of random lengths, padded with the stop symbol."""
    digits = random.integers(DIGITS, size=(size, MAX_LENGTH))
    lengths = random.integers(1, random.integers(2, MAX_LENGTH + 1) + 1, size=(size, 1))
    return wg.tensor(np.where(np.arange(MAX_LENGTH) < lengths, digits, STOP))


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--steps", type=int, default=60, help="training steps (default: 60)")
    args = parser.parse_args(argv)

    wg.random.seed(0)
    random, model = np.random.default_rng(0), Recaller()
    optimizer = optim.Adam(model.parameters(), lr=0.02)
    for number in range(1, args.steps + 1):
        sequences = make_batch(random, 32)
        logits, turns = model(sequences)
        loss = F.cross_entropy(logits, sequences[:, 0])
        optimizer.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        if number == 1 or number % 10 == 0:
            print(f"step {number:3d}: loss {loss.item():.4f}, pondered for {turns} turns")

    with wg.no_grad():
        batches = [make_batch(random, 32) for _ in range(8)]
        right = wg.concat([model(each)[0].argmax(axis=1) == each[:, 0] for each in batches])
    print(f"accuracy on new sequences: {right.mean().item():.1%}")


if __name__ == "__main__":
    main()
