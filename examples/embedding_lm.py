"""Trains a next-token model on the bytes of any text file: embedding, linear, softmax, log-loss.

python examples/embedding_lm.py README.md
"""

import argparse
import sys
from pathlib import Path

import numpy as np

import wgtensor as wg
import wgtensor.nn.functional as F
from wgtensor import nn, optim

VOCABULARY = 256
CLIP = 7.0


class NextToken(nn.Module):
    def __init__(self, width, clip=CLIP):
        super().__init__()
        self.embedding = nn.Embedding(VOCABULARY, width)
        self.head = nn.Linear(width, VOCABULARY)
        self.clip = clip

    def forward(self, ids):
        """The probabilities of the token that follows each of `ids`."""
        hidden = self.embedding(ids)
        if hidden.requires_grad:
            # Clips the gradient in mid-graph, before the rows of repeated tokens are summed.
            hidden.register_hook(lambda gradient: wg.clip(gradient, -self.clip, self.clip))
        return wg.softmax(self.head(hidden))


def make_step(model, learning_rate):
    """A function that takes one step on a batch, and returns the loss before it."""
    optimizer = optim.SGD(model.parameters(), lr=learning_rate)

    def step(ids, targets):
        optimizer.zero_grad()
        loss = F.log_loss(model(ids), targets)
        loss.backward()
        nn.utils.clip_grad_value_(model.head.parameters(), model.clip)
        optimizer.step()
        return loss

    return step


@wg.no_grad()
def sample(model, first, count):
    """Text that starts with the byte `first`. The tokens stay on the device until the end."""
    tokens = [wg.tensor([first])]
    for _ in range(count):
        tokens.append(wg.random.categorical(wg.log(model(tokens[-1]))))
    text = bytes(wg.concat(tokens).tolist()).decode(errors="ignore")
    return "".join(each if each.isprintable() or each == "\n" else " " for each in text)


def parse(argv):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("text", type=Path, help="the file to learn from")
    parser.add_argument("--out", type=Path, default="embedding_lm.safetensors", help="where to save the weights")
    parser.add_argument("--steps", type=int, default=300, help="training steps (default: 300)")
    parser.add_argument("--batch-size", type=int, default=256, help="tokens a step (default: 256)")
    parser.add_argument("--width", type=int, default=32, help="size of an embedding (default: 32)")
    parser.add_argument("--lr", type=float, default=1.0, help="learning rate (default: 1)")
    parser.add_argument("--sample", type=int, default=200, help="bytes to generate (default: 200)")
    parser.add_argument("--seed", type=int, default=0, help="for the weights, batches and sample (default: 0)")
    args = parser.parse_args(argv)
    if min(args.batch_size, args.width) < 1 or min(args.steps, args.sample, args.seed) < 0 or not 0 <= args.lr < np.inf:
        parser.error("--batch-size and --width must be positive, and no number may be negative")
    if not args.out.parent.is_dir() or args.out.resolve() == args.text.resolve():
        parser.error(f"--out {args.out} must be in a folder that exists, and must not be the text itself")
    return args


def main(argv=None):
    args = parse(argv)
    try:
        tokens = np.frombuffer(args.text.read_bytes(), np.uint8)
    except OSError as error:
        sys.exit(f"cannot read {args.text}: {error.strerror}")
    if len(tokens) < 2:
        sys.exit(f"{args.text} is too short: it needs at least 2 bytes")

    wg.random.seed(args.seed)
    random, model = np.random.default_rng(args.seed), NextToken(args.width)
    step = wg.capture(make_step(model, args.lr))
    for number in range(1, args.steps + 1):
        places = random.integers(len(tokens) - 1, size=args.batch_size)
        loss = step(tokens[places], tokens[places + 1])
        if number in (1, args.steps) or number % 20 == 0:
            print(f"step {number:4d}: loss {loss.item():.6f}")

    wg.save(model.state_dict(), args.out)
    reloaded = NextToken(args.width)
    reloaded.load_state_dict(wg.load(args.out))
    print(f"saved to {args.out} and reloaded; a sample:\n{sample(reloaded, int(tokens[0]), args.sample)}")


if __name__ == "__main__":
    main()
