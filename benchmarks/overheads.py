"""Work that the host bounds: chains of small ops, a small model, and starting up."""

from __future__ import annotations

import os
import subprocess
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np

import wgtensor as wg
import wgtensor.nn.functional as F
from benchmarks.harness import DEVICE, Row, check, computed, is_small, normal, peer_seconds, seconds, to_peer, torch
from wgtensor import nn, optim

_FIRST_STEP = """
import numpy as np, wgtensor as wg
from wgtensor import optim
from wgtensor.models import GPT2, GPT2Config
model = GPT2(GPT2Config({settings}))
optimizer = optim.AdamW(model.parameters())
ids = np.arange(4 * {positions}).reshape(4, -1) % model.config.vocab_size
loss = model.loss(ids, ids)
loss.backward()
optimizer.step()
assert np.isfinite(loss.item())
wg.synchronize()
"""


def _chain(x: Any, y: Any, library: Any) -> Any:
    return library.sqrt(abs(library.tanh((x * y + 1.5) * x - y) * 0.5 - x) + 1.0)


def small_ops() -> Iterator[Row]:
    size = 2**18 if is_small() else 2**25
    (x, peer_x), (y, peer_y) = normal(size), normal(size)
    check("chain", _chain(x, y, wg), _chain(peer_x, peer_y, torch or np))
    # Holding a few results keeps each from being dropped as unused.
    ours = seconds(lambda: computed([_chain(x, y, wg) for _ in range(4)])) / 4
    peer = peer_seconds(lambda: _chain(peer_x, peer_y, torch or np))
    yield Row("A chain of 10 elementwise ops, eager", "ms", 1e3 * ours, 1e3 * peer, at_most=0.25)

    (a, peer_a), (b, peer_b) = normal(16), normal(16)
    ours = seconds(lambda: computed([a + b for _ in range(256)])) / 256
    peer = peer_seconds(lambda: [peer_a + peer_b for _ in range(256)]) / 256
    yield Row("One small eager op, in a kernel of its own", "µs", 1e6 * ours, 1e6 * peer, at_most=1.5)
    if torch is not None:
        yield _small_mlp()


def classifier_step(model: Any, optimizer: Any, cross_entropy: Any) -> Any:
    def step(x: Any, labels: Any) -> Any:
        optimizer.zero_grad()
        loss = cross_entropy(model(x), labels)
        loss.backward()
        optimizer.step()
        return loss

    return step


def _small_mlp() -> Row:
    def build(layers: Any) -> Any:
        return layers.Sequential(layers.Linear(784, 128), layers.ReLU(), layers.Linear(128, 10))

    model, twin = build(nn), build(torch.nn).to(DEVICE)
    twin.load_state_dict({name: to_peer(each.numpy()) for name, each in model.state_dict().items()})
    step = wg.capture(classifier_step(model, optim.SGD(model.parameters(), lr=0.01), F.cross_entropy))
    peer_step = classifier_step(twin, torch.optim.SGD(twin.parameters(), lr=0.01), torch.nn.functional.cross_entropy)
    (x, peer_x), labels = normal(128, 784), np.arange(128) % 10
    our_labels, peer_labels = wg.tensor(labels), to_peer(labels)
    for _ in range(3):
        check("small MLP", step(x, our_labels), peer_step(peer_x, peer_labels))
    ours, peer = seconds(lambda: step(x, our_labels)), peer_seconds(lambda: peer_step(peer_x, peer_labels))
    return Row("An MLP step (784-128-10, batch 128, SGD), captured", "µs", 1e6 * ours, 1e6 * peer, at_most=1 / 3)


def cold_start() -> Iterator[Row]:
    settings, positions = ("n_layer=1, n_embd=64, n_head=2, vocab_size=256", 32) if is_small() else ("", 512)
    no_caches = {"__GL_SHADER_DISK_CACHE": "0", "MESA_SHADER_CACHE_DISABLE": "true"}
    started = time.perf_counter()
    script = _FIRST_STEP.format(settings=settings, positions=positions)
    subprocess.run([sys.executable, "-c", script], env=os.environ | no_caches, check=True, capture_output=True)
    name = "Process start to the end of GPT-2's first step, no shader cache"
    yield Row(name, "s", time.perf_counter() - started, at_most=15, is_absolute=True)
