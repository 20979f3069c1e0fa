"""Second derivatives, per-example gradients, and backward passes through many small views."""

from __future__ import annotations

import time
from collections.abc import Callable, Iterator
from typing import Any

import wgtensor as wg
import wgtensor.nn.functional as F
from benchmarks.harness import DEVICE, Row, check, computed, is_small, normal, peer_seconds, seconds, to_peer, torch
from wgtensor import autograd, func, nn, optim


def _twins(build: Callable[[Any], Any]) -> tuple[Any, Any]:
    model, twin = build(nn), build(torch.nn).to(DEVICE)
    twin.load_state_dict({name: to_peer(each.numpy()) for name, each in model.state_dict().items()})
    return model, twin


def _burgers_step(model: Any, optimizer: Any, grad: Any) -> Callable[[Any], Any]:
    def step(points: Any) -> Any:
        points = points.detach().requires_grad_()
        u = model(points)[:, 0]
        (slopes,) = grad(u.sum(), points, create_graph=True)
        (bends,) = grad(slopes[:, 0].sum(), points, create_graph=True)
        loss = ((slopes[:, 1] + u * slopes[:, 0] - 0.01 * bends[:, 0]) ** 2).mean()
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        return loss.detach()

    return step


def _physics_informed() -> Row:
    def build(layers: Any) -> Any:
        hidden = [each for size in (2, 64, 64, 64) for each in (layers.Linear(size, 64), layers.Tanh())]
        return layers.Sequential(*hidden, layers.Linear(64, 1))

    count = 64 if is_small() else 4096
    (model, twin), (points, peer_points) = _twins(build), normal(count, 2)
    step = wg.capture(_burgers_step(model, optim.Adam(model.parameters(), 1e-4), autograd.grad))
    peer_step = _burgers_step(twin, torch.optim.Adam(twin.parameters(), 1e-4, fused=True), torch.autograd.grad)
    for _ in range(3):
        check("physics-informed step", step(points), peer_step(peer_points), 1e-3)
    ours, peer = seconds(lambda: step(points)), peer_seconds(lambda: peer_step(peer_points))
    name = f"A physics-informed step (Burgers' equation, 4 layers of 64, {count:,} points, Adam), captured"
    return Row(name, "ms", 1e3 * ours, 1e3 * peer, at_most=0.5)


def _per_example() -> Iterator[Row]:
    width, count = (16, 8) if is_small() else (512, 256)

    def build(layers: Any) -> Any:
        inner = (layers.Linear(784, width), layers.ReLU(), layers.Linear(width, width), layers.ReLU())
        return layers.Sequential(*inner, layers.Linear(width, 10))

    def gradients(library: Any, model: Any, cross_entropy: Any) -> Callable[[Any, Any], Any]:
        def loss(weights: Any, x: Any, label: Any) -> Any:
            return cross_entropy(library.functional_call(model, weights, x[None]), label[None])

        mapped, weights = library.vmap(library.grad(loss), (None, 0, 0)), model.state_dict()
        return lambda x, labels: mapped(weights, x, labels)

    (model, twin), (x, peer_x), labels = _twins(build), normal(count, 784), wg.arange(count) % 10
    ours, peer = gradients(func, model, F.cross_entropy), gradients(torch.func, twin, torch.nn.functional.cross_entropy)
    peer_labels = to_peer(labels.numpy()).long()
    check("per-example gradients", ours(x, labels)["2.weight"][:8], peer(peer_x, peer_labels)["2.weight"][:8], 1e-4)
    name = f"Per-example gradients of an MLP (784-{width}-{width}-10, batch {count})"
    peer_time, captured = 1e3 * peer_seconds(lambda: peer(peer_x, peer_labels)), wg.capture(ours)
    yield Row(f"{name}, eager", "ms", 1e3 * seconds(lambda: computed(ours(x, labels))), peer_time, at_most=1.5)
    yield Row(f"{name}, captured", "ms", 1e3 * seconds(lambda: captured(x, labels)), peer_time, at_most=1.5)


def derivatives() -> Iterator[Row]:
    if torch is not None:
        yield _physics_informed()
        yield from _per_example()


def _read_rows(a: Any, library: Any) -> Any:
    return sum(row.sum() for row in a)


def _write_rows(a: Any, library: Any) -> Any:
    out = library.zeros_like(a)
    for index in range(len(a)):
        out[index] = 2 * a[index]
    return out.sum()


def _carry_rows(a: Any, library: Any) -> Any:
    out = library.zeros_like(a)
    for index in range(1, len(a)):
        out[index] = out[index - 1] + a[index]
    return out.sum()


def row_loops() -> Iterator[Row]:
    """Both passes of loops over rows, at n rows and at ten times as many."""

    def taken(loop: Callable[[Any, Any], Any], a: Any, library: Any) -> float:
        times = []
        for _ in range(2):
            leaf, started = a.detach().requires_grad_(), time.perf_counter()
            loop(leaf, library).backward()
            leaf.grad[0, 0].item()
            times.append(time.perf_counter() - started)
        return 1e3 * min(times)

    for name, loop in (
        ("sum(r.sum() for r in a)", _read_rows),
        ("out[i] = 2 * a[i]", _write_rows),
        ("out[i] = out[i - 1] + a[i]", _carry_rows),
    ):
        for count in (300, 3000):
            a, peer_a = normal(count, 1024)
            peer = None if torch is None else taken(loop, peer_a, torch)
            yield Row(f"`{name}` and its backward, {count:,} rows of 1,024", "ms", taken(loop, a, wg), peer)
