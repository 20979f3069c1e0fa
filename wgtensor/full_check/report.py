"""The findings of the full check, section by section."""

from __future__ import annotations

import time
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

import wgtensor as wg
from wgtensor import models, optim
from wgtensor.checking.examining import faults_of
from wgtensor.checking.first_use import Judge
from wgtensor.checking.isolation import aside
from wgtensor.checking.trials import TRIALS, noise, product_work
from wgtensor.checking.verdicts import FAMILY
from wgtensor.errors import DeviceError
from wgtensor.full_check import known_answers
from wgtensor.kernels.tuning import seconds_of
from wgtensor.runtime.capabilities import Family
from wgtensor.stream import stream

#: (layers, width, batch, length) of a GPT over bytes.
_GPU_STEP, _CPU_STEP = (4, 512, 4, 512), (1, 64, 2, 64)
_STEP_SECONDS = 0.5


class Finding(NamedTuple):
    subject: str
    text: str
    is_fault: bool = False


def tuned_kernels() -> Iterator[Finding]:
    """Checks each tuned family afresh. This process and later ones then avoid any that failed."""
    judge = Judge(stream.device)
    stream.choose_by(judge.caps)
    for family, trial in TRIALS.items():
        if trial.applies(judge.caps):
            try:
                yield _tuned_family(judge, family)
            except DeviceError as error:
                stream.device.check()
                judge.rule_out(family)
                yield Finding(trial.title, str(error).partition(", so ")[0], is_fault=True)


def _tuned_family(judge: Judge, family: Family) -> Finding:
    entry = judge.entry(family)
    verdict, rates = judge.examine(family, not judge.caps.is_cpu)
    # Timings that are already in use stay, so that runs go on repeating.
    kept = entry.read() or verdict
    judge.verdicts[family] = replace(kept, faults={**kept.faults, **verdict.faults})
    entry.write(judge.verdicts[family], replaces=bool(verdict.faults))
    faults = judge.verdicts[family].faults
    notes = [fault if name == FAMILY else f"{name} {fault}" for name, fault in faults.items()] or ["ok"]
    notes.append("in use" if judge(family) else "not used" if faults else "slower, so not used")
    speeds = [f"{rate / 1e9:9,.0f} GFLOP/s {name}" for name, rate in rates.items()]
    return Finding(TRIALS[family].title, "\n".join(["; ".join(notes), *speeds]), bool(faults))


def all_kernels() -> Iterator[Finding]:
    for name, cases in known_answers.families().items():
        faults = aside(partial(faults_of, [(stream.caps, case) for case in cases]))
        notes = [f"{case.name} {fault}" for case, fault in zip(cases, faults, strict=True) if fault]
        yield Finding(name, "; ".join(notes) or "ok", bool(notes))


def rates() -> Iterator[Finding]:
    caps = stream.caps
    for dtype in (wg.float32, wg.float16):
        work, flops = product_work(dtype, 1 if caps.is_cpu else caps.cores)
        yield Finding(f"{dtype} product", f"{flops / seconds_of([work])[0] / 1e9:,.1f} GFLOP/s")
    # Far more than any GPU's caches hold.
    x = noise((min(1 << 22 if caps.is_cpu else 1 << 26, caps.binding_bytes // 4),))
    yield Finding("memory", f"{2 * x.nbytes / seconds_of([lambda: x + 1])[0] / 1e9:,.1f} GB/s")
    yield _training_step(*(_CPU_STEP if caps.is_cpu else _GPU_STEP))


def _training_step(layers: int, width: int, batch: int, length: int) -> Finding:
    sizes = {"n_layer": layers, "n_embd": width, "n_head": width // 64, "n_positions": length, "vocab_size": 256}
    model = models.from_config({"model_type": "gpt2", **sizes})
    optimizer = optim.AdamW(model.parameters(), lr=3e-4)
    ids = wg.tensor(np.random.default_rng(0).integers(0, 16, (batch, length)))

    @wg.capture
    def step() -> wg.Tensor:
        optimizer.zero_grad()
        loss = model.loss(ids, ids)
        loss.backward()
        optimizer.step()
        return loss

    first, *_ = [step().item() for _ in range(3)]
    losses, started = [step().item()], time.perf_counter()
    while (seconds := time.perf_counter() - started) < _STEP_SECONDS:
        losses.append(step().item())
    each = seconds / (len(losses) - 1)
    shape = f"GPT of {layers} x {width}, B={batch} T={length}, float32"
    text = f"{each * 1e3:,.1f} ms, {ids.size / each:,.0f} tokens/s ({shape})"
    learns = losses[-1] < first
    return Finding("training step", text if learns else f"the loss went from {first} to {losses[-1]}", not learns)
