"""Fits y = 3·x1 + 2·x2 − x3 + 0.5 by gradient descent.

python examples/linear_regression.py                  # 50 epochs
python examples/linear_regression.py --epochs 2000    # enough to reach the coefficients
python examples/linear_regression.py --export site    # a web page that does the training
"""

import argparse
import shlex
from pathlib import Path

import numpy as np

import wgtensor as wg
import wgtensor.nn.functional as F
from wgtensor import nn, optim

SAMPLES = 32
TRUE_WEIGHTS = [[3.0], [2.0], [-1.0]]
TRUE_BIAS = 0.5
PAGE = Path(__file__).parent / "linear_regression_page"


class LinearModel(nn.Module):
    def __init__(self, weights):
        super().__init__()
        self.W = nn.Parameter(weights)
        self.b = nn.Parameter(wg.zeros(1))

    def forward(self, x):
        return x @ self.W + self.b


def make_problem(seed):
    """The samples, their targets, and the initial weights."""
    random = np.random.default_rng(seed)
    x = random.uniform(-1, 1, (SAMPLES, 3))
    return x, x @ TRUE_WEIGHTS + TRUE_BIAS, random.uniform(0, 0.1, (3, 1))


def make_step(model, learning_rate):
    """A function that takes one step on a batch, and returns the loss before it."""
    optimizer = optim.SGD(model.parameters(), lr=learning_rate)

    def step(x, y):
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), y)
        loss.backward()
        optimizer.step()
        return loss

    return step


def listed(tensor):
    return "[" + ", ".join(f"{value:.6f}" for value in tensor.numpy().flat) + "]"


def export_page(folder, model, step, x, y, epochs):
    files = {name: PAGE / name for name in ("index.html", "regression.js")}
    metadata = {"epochs": epochs, "x": x.reshape(-1).tolist(), "y": y.reshape(-1).tolist()}
    folder = wg.export(step, (x, y), folder, tensors=model, files=files, metadata=metadata)
    print(f"Run python -m http.server --bind 127.0.0.1 --directory {shlex.quote(str(folder))}")
    print("and open http://127.0.0.1:8000 in a browser that has WebGPU.")


def main(argv=None):
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--epochs", type=int, default=50, help="steps over all the samples (default: 50)")
    parser.add_argument("--lr", type=float, default=0.01, help="learning rate (default: 0.01)")
    parser.add_argument("--seed", type=int, default=0, help="for the samples and initial weights (default: 0)")
    parser.add_argument("--export", metavar="DIR", help="write a page that trains in the browser, instead of training")
    args = parser.parse_args(argv)
    if not (args.epochs >= 0 and args.seed >= 0 and 0 <= args.lr < np.inf):
        parser.error("--epochs, --lr and --seed must be finite and not negative")

    x, y, weights = (wg.tensor(each) for each in make_problem(args.seed))
    model = LinearModel(weights)
    step = wg.capture(make_step(model, args.lr))
    if args.export is not None:
        try:
            return export_page(args.export, model, step, x, y, args.epochs)
        except (OSError, ValueError) as error:
            parser.error(str(error))
    for epoch in range(1, args.epochs + 1):
        print(f"epoch {epoch:3d}: loss {step(x, y).item():.6f}")
        if epoch % 5 == 0:
            print(f"  weights {listed(model.W)}, bias {listed(model.b)}")
    print(f"learned W = {listed(model.W)}")
    print(f"learned b = {listed(model.b)}")


if __name__ == "__main__":
    main()
