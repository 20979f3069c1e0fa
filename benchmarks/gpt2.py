"""GPT-2 training steps with AdamW, in float32 and in mixed precision, from the same random weights."""

from __future__ import annotations

import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

import wgtensor as wg
from benchmarks.harness import (
    DEVICE,
    HAS_CUDA,
    LOOP_SECONDS,
    Row,
    check,
    is_small,
    peer_seconds,
    release_memory,
    seconds,
    to_peer,
    torch,
    wait_for_peer,
)
from wgtensor import optim
from wgtensor.models import GPT2, GPT2Config
from wgtensor.stream import stream

SIZES = {"124M": GPT2Config(), "355M": GPT2Config(n_embd=1024, n_layer=24, n_head=16)}
TINY = GPT2Config(vocab_size=512, n_embd=64, n_layer=2, n_head=2)
Step = Callable[[Any, Any], Any]


def our_step(model: Any, mixed: bool = False) -> Step:
    optimizer = optim.AdamW(model.parameters(), lr=3e-4, weight_decay=0.0)
    scaler = optim.GradScaler(enabled=mixed)

    def step(ids: wg.Tensor, targets: wg.Tensor) -> wg.Tensor:
        optimizer.zero_grad()
        with wg.autocast(mixed):
            loss = model.loss(ids, targets)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        return loss

    return step


def peer_step(model: Any, loss_of: Step, mixed: bool = False) -> Step:
    optimizer = torch.optim.AdamW(model.parameters(), lr=3e-4, weight_decay=0.0, fused=True, capturable=HAS_CUDA)

    def step(ids: Any, targets: Any) -> Any:
        optimizer.zero_grad()
        with torch.autocast(DEVICE, torch.bfloat16, enabled=mixed):
            loss = loss_of(ids, targets)
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def token_batches(count: int, batch: int, positions: int, vocabulary: int) -> list[tuple[np.ndarray, np.ndarray]]:
    """Inputs and targets whose frequencies follow Zipf's law, as text's do, so that ids repeat."""
    tokens = np.random.default_rng(0).zipf(1.2, (count, batch, positions + 1)) % vocabulary
    return [(each[:, :-1].copy(), each[:, 1:].copy()) for each in tokens]


class Comparison:
    """Trains both engines on the same batches, checks that the losses agree, and then times a step of each."""

    def __init__(self, size: str, batch: int, positions: int, mixed: bool, steps: int = 3) -> None:
        from benchmarks.torch_gpt2 import TorchGPT2

        config, positions = (TINY, 32) if is_small() else (SIZES[size], positions)
        self.name = f"GPT-2 {'tiny' if is_small() else size} step, B={batch} T={positions}"
        self.name += ", mixed" if mixed else ", float32"
        release_memory()
        wg.random.seed(0)
        model = GPT2(config)
        self.twin = TorchGPT2(model, DEVICE)
        self.eager, self.peer = our_step(model, mixed), peer_step(self.twin, self.twin, mixed)
        self.captured = wg.capture(self.eager)
        found, expected = [], []
        for pair in token_batches(steps, batch, positions, config.vocab_size):
            self.batch, self.peer_batch = [wg.tensor(each) for each in pair], [to_peer(each) for each in pair]
            found.append(self.captured(*self.batch).item())
            expected.append(self.peer(*self.peer_batch).item())
        check(self.name, np.array(found), np.array(expected), 5e-3 if mixed else 1e-4)
        self.largest_difference = np.abs(np.subtract(found, expected)).max()
        self.milliseconds = 1e3 * seconds(lambda: self.captured(*self.batch), warm_calls=0, span=LOOP_SECONDS)
        self.peer_milliseconds = 1e3 * seconds(lambda: self.peer(*self.peer_batch), wait_for_peer, span=LOOP_SECONDS)

    def time_row(self, at_most: float) -> Row:
        return Row(f"{self.name}, captured", "ms", self.milliseconds, self.peer_milliseconds, at_most)

    def eager_row(self, at_most: float) -> Row:
        ours = seconds(lambda: self.eager(*self.batch), warm_calls=4, span=LOOP_SECONDS)
        return Row(f"{self.name}, eager", "ms", 1e3 * ours, self.peer_milliseconds, at_most)

    def memory_rows(self, at_most: float) -> Iterator[Row]:
        ours = wg.memory_stats()
        for kind in ("allocated", "reserved"):
            peer = getattr(torch.cuda, f"max_memory_{kind}")() / 2**20 if HAS_CUDA else None
            yield Row(f"Its peak memory, {kind}", "MiB", ours[f"peak_{kind}_bytes"] / 2**20, peer, at_most)


def gpt2() -> Iterator[Row]:
    if torch is None:
        return
    run = Comparison("124M", 4, 512, mixed=False, steps=20)
    yield run.time_row(at_most=0.95)
    yield from run.memory_rows(at_most=0.85)
    yield run.eager_row(at_most=1.0)
    yield Row("Largest difference from the peer's loss in 20 steps", "nats", float(run.largest_difference))


def gpt2_float32_dawn() -> Iterator[Row]:
    """The float32 step as it runs once the `dawn` extra is installed."""
    if torch is not None and wg.current_device().runtime == "dawn":
        run = Comparison("124M", 4, 512, mixed=False)
        yield Row(f"{run.name}, captured, on Dawn", "ms", run.milliseconds, run.peer_milliseconds, at_most=0.95)


def gpt2_mixed_wgpu() -> Iterator[Row]:
    """The mixed step with no tensor cores. The peer here is our own step in float32."""
    if torch is not None and wg.current_device().runtime == "wgpu" and stream.caps.f16:
        times = [Comparison("124M", 4, 512, mixed).milliseconds for mixed in (True, False)]
        yield Row("The mixed GPT-2 step on wgpu, beside our own in float32", "ms", *times, at_most=1.0)


def gpt2_large() -> Iterator[Row]:
    if torch is not None and not is_small():
        yield Comparison("124M", 16, 1024, mixed=False, steps=2).time_row(at_most=1.1)
        yield Comparison("355M", 4, 1024, mixed=False, steps=2).time_row(at_most=1.1)


def gpt2_mixed() -> Iterator[Row]:
    """The peer is bfloat16 autocast."""
    if torch is None:
        return
    if not is_small():
        yield Comparison("124M", 16, 1024, mixed=True, steps=2).time_row(at_most=2.0)
    run = Comparison("124M", 4, 512, mixed=True)
    yield run.time_row(at_most=0.7)
    yield from run.memory_rows(at_most=1.0)
    yield run.eager_row(at_most=1.2)


def gpt2_lengths() -> Iterator[Row]:
    """Eager mixed steps at lengths that have not been seen, beside the same step at the one length that has."""
    config, longest, count = (TINY, 32, 4) if is_small() else (SIZES["124M"], 512, 30)
    release_memory()
    step = our_step(GPT2(config), mixed=True)
    ((ids, targets),) = token_batches(1, 4, longest, config.vocab_size)

    def taken(length: int) -> float:
        started = time.perf_counter()
        step(wg.tensor(ids[:, :length]), wg.tensor(targets[:, :length])).item()
        return 1e3 * (time.perf_counter() - started)

    taken(longest)
    lengths = np.random.default_rng(0).choice(np.arange(min(20, longest // 4), longest - 11), count, replace=False)
    times, memory = [taken(length) for length in lengths], wg.memory_stats()
    usual = statistics.median([taken(longest) for _ in range(12)][4:])
    name = f"{count} eager mixed steps at new lengths, beside our own step at T={longest}"
    yield Row(f"{name}: mean", "ms", statistics.mean(times), usual, at_most=3)
    yield Row(f"{name}: slowest", "ms", max(times), usual)
    reserved, used = (memory[f"peak_{kind}_bytes"] / 2**20 for kind in ("reserved", "allocated"))
    yield Row("Memory reserved in that run, beside memory used", "MiB", reserved, used, at_most=1.3)


def gpt2_compiled() -> Iterator[Row]:
    """Our mixed step beside bfloat16 under `torch.compile`, which takes a minute or so to compile."""
    if not HAS_CUDA:
        return
    run = Comparison("124M", 4, 512, mixed=True)
    step = peer_step(run.twin, torch.compile(run.twin), mixed=True)
    side_stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
    with torch.cuda.stream(side_stream):
        compiled = 1e3 * peer_seconds(lambda: step(*run.peer_batch))
    yield Row(f"{run.name}, beside torch.compile", "ms", run.milliseconds, compiled, at_most=1.0)
    with torch.cuda.graph(graph, stream=side_stream):
        step(*run.peer_batch)
    yield Row(
        f"{run.name}, beside torch.compile in a CUDA graph", "ms", run.milliseconds, 1e3 * peer_seconds(graph.replay)
    )
