"""Trains a small network on several GPUs or hosts: `mpiexec -n 2 python examples/data_parallel.py`.

The ranks share each batch, so the losses are the same for any number of them. It also runs without mpiexec.
"""

import argparse
import zlib

import numpy as np

import wgtensor as wg
from wgtensor import distributed, nn, optim
from wgtensor.nn import functional as F

BATCH = 240
FEATURES = 8


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=100)
    steps = parser.parse_args().steps

    rank, size = distributed.rank(), distributed.size()
    if BATCH % size:
        parser.error(f"{size} ranks cannot share a batch of {BATCH} evenly")
    wg.random.seed(rank)
    model = nn.Sequential(nn.Linear(FEATURES, 32), nn.Tanh(), nn.Linear(32, 1))
    distributed.broadcast_parameters(model.parameters())
    optimizer = optim.AdamW(model.parameters(), lr=0.02)

    # The exchange goes through the host, so it sits between two captured functions.
    @wg.capture
    def backward(x: wg.Tensor, y: wg.Tensor) -> wg.Tensor:
        loss = F.mse_loss(model(x), y)
        loss.backward()
        return loss.detach()

    @wg.capture
    def update() -> None:
        optimizer.step()
        optimizer.zero_grad()

    data = np.random.default_rng(0)
    for step in range(1, steps + 1):
        x = data.standard_normal((BATCH, FEATURES))
        y = np.sin(x[:, :1]) + x[:, 1:2] * x[:, 2:3]
        loss = backward(wg.tensor(x[rank::size]), wg.tensor(y[rank::size]))
        distributed.average_gradients(model.parameters())
        update()
        if step % 10 == 0:
            mean_loss = distributed.average(loss)
            if rank == 0:
                print(f"step {step}: loss {mean_loss:.7f}")

    checksum = zlib.crc32(b"".join(each.numpy().tobytes() for each in model.parameters()))
    if distributed.any_rank(checksum != distributed.broadcast(checksum)):
        raise SystemExit("the ranks' weights differ")
    if rank == 0:
        print(f"the weights are identical on {size} rank(s)")


if __name__ == "__main__":
    main()
