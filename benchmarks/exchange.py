"""Times transfers and the gradient exchange for GPT-2 124M, and projects the accumulation that hides it.

Run `python -m benchmarks.exchange`, alone or under mpiexec. Alone, a thread stands in for a second rank with
the same gradients, so the time covers all but MPI's messages.
"""

from __future__ import annotations

import argparse
import json
import math
import statistics
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np

import wgtensor as wg
from wgtensor import distributed, nn
from wgtensor.distributed import _buckets
from wgtensor.models import GPT2, GPT2Config
from wgtensor.stream import stream

SAMPLES = 5
TRANSFER_BYTES = 128 << 20
EFFICIENCY = 0.9
GPU_COUNTS = (8, 64)
STEP_MS = 50.0
NETWORK_GBITS = (10.0, 100.0, 400.0)


def _seconds(work: Callable[[], object]) -> float:
    """The median of warm calls, each of which ends with the device idle."""
    times = []
    for _ in range(1 + SAMPLES):
        distributed.barrier()
        started = time.perf_counter()
        kept = work()
        wg.synchronize()
        times.append(time.perf_counter() - started)
        del kept
    return statistics.median(times[1:])


def _check(name: str, is_right: bool) -> None:
    if not is_right:
        raise AssertionError(f"{name} gave a wrong result")


def _transfer_rates(nbytes: int) -> dict[str, float]:
    array = np.arange(nbytes // 4, dtype=np.int32)
    tensor, reused = wg.tensor(array), np.zeros_like(array)
    seconds = {
        "upload_gb_per_s": _seconds(lambda: wg.tensor(array)),
        "download_gb_per_s": _seconds(tensor.numpy),
        # The gap between these two is the cost of touching fresh pages.
        "download_into_used_memory_gb_per_s": _seconds(lambda: stream.read(tensor, out=reused)),
    }
    _check("a round trip", np.array_equal(tensor.numpy(), array) and np.array_equal(reused, array))
    return {name: round(nbytes / each / 1e9, 2) for name, each in seconds.items()}


def _pattern(parameter: wg.Tensor, number: int) -> wg.Tensor:
    """Small whole numbers that differ from place to place and from tensor to tensor."""
    return ((wg.arange(parameter.size) + number) % 251).astype(wg.float32).reshape(parameter.shape)


def _exchange_seconds(parameters: list[wg.Tensor]) -> float:
    rank, size = distributed.rank(), distributed.size()
    for number, parameter in enumerate(parameters):
        parameter.grad = _pattern(parameter, number) + rank
    gradients = [each.grad for each in parameters]
    if size > 1:
        seconds = _seconds(lambda: distributed.average_gradients(parameters))
    else:
        with ThreadPoolExecutor(1) as twin:
            seconds = _seconds(lambda: _buckets.average(gradients, lambda x: twin.submit(np.add, x, x, x), 2))
    errors = [abs(each - _pattern(each, number) - (size - 1) / 2).max() for number, each in enumerate(gradients)]
    _check("the exchange", wg.stack(errors).max().item() < 1e-2)
    return seconds


def project(exchange_ms: float, nbytes: int, step_ms: float, network_gbits: Sequence[float]) -> list[dict[str, Any]]:
    """The least accumulation that keeps each GPU computing for 90% of the time, with no overlap assumed."""
    rows = []
    for gbits in network_gbits:
        for gpus in GPU_COUNTS:
            total_ms = exchange_ms + 1e3 * (2 * (gpus - 1) / gpus * nbytes) / (gbits * 1e9 / 8)
            accumulate = math.ceil(round(EFFICIENCY / (1 - EFFICIENCY) * total_ms / step_ms, 9))
            rows.append(
                {"gpus": gpus, "network_gbits": gbits, "exchange_ms": round(total_ms), "accumulate": accumulate}
            )
    return rows


def measure(
    step_ms: float = STEP_MS, network_gbits: Sequence[float] = NETWORK_GBITS, config: GPT2Config | None = None
) -> dict[str, Any]:
    """Every rank must call this. `step_ms` and `network_gbits` are the projection's assumptions."""
    with nn.init.skipped():
        parameters = list(GPT2(config or GPT2Config()).parameters())
    nbytes = sum(4 * each.size for each in parameters)
    rates = _transfer_rates(min(TRANSFER_BYTES, nbytes))
    exchange_ms = round(1e3 * _exchange_seconds(parameters), 2)
    return {
        "format": "wgtensor-exchange",
        "version": 1,
        "adapter": str(wg.current_device()),
        "ranks": distributed.size(),
        **rates,
        "gradient_bytes": nbytes,
        "exchange_ms": exchange_ms,
        "projection": {"step_ms": step_ms, "rows": project(exchange_ms, nbytes, step_ms, network_gbits)},
    }


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.exchange", description=__doc__)
    parser.add_argument("--step-ms", type=float, default=STEP_MS, help="one forward and backward pass (%(default)s)")
    parser.add_argument(
        "--network-gbits", type=float, nargs="+", default=NETWORK_GBITS, help="Gbit/s for each GPU %(default)s"
    )
    arguments = parser.parse_args()
    if not all(0 < each < math.inf for each in (arguments.step_ms, *arguments.network_gbits)):
        parser.error("--step-ms and --network-gbits must be positive")
    results = measure(arguments.step_ms, arguments.network_gbits)
    if distributed.rank() == 0:
        print(json.dumps(results, indent=1))


if __name__ == "__main__":
    main()
