"""All the state of a run, in one safetensors file that is replaced atomically."""

from __future__ import annotations

import json
import math
import zlib
from collections import defaultdict
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import wgtensor as wg
from wgtensor import Tensor, nn
from wgtensor._serialization import Deferred, TensorFile
from wgtensor.checking import first_use
from wgtensor.training.trainer import Trainer, has_lora

CHECKPOINT_VERSION = "2"
_VERSION_KEY, _CHECKSUM = "wgtensor_checkpoint", "checksum"


class Base(NamedTuple):
    """The model whose frozen weights a LoRA checkpoint leaves out."""

    name: str
    revision: str | None
    fingerprint: str

    @staticmethod
    def of(model: nn.Module) -> Base | None:
        origin = getattr(model, "_origin", None)
        return Base(origin.name, origin.revision, origin.fingerprint) if origin and has_lora(model) else None

    def revision_for(self, name: str) -> str | None:
        """A hub model may have moved on since."""
        return self.revision if name == self.name else None


@dataclass(frozen=True)
class Best:
    """The weights that had the lowest validation loss, on the host."""

    step: int
    val_loss: float
    weights: dict[str, np.ndarray]

    @staticmethod
    def of(trainer: Trainer, step: int, val_loss: float) -> Best:
        return Best(step, val_loss, {name: each.numpy() for name, each in changing_state(trainer).items()})

    def restore(self, trainer: Trainer) -> None:
        trainer.model.load_state_dict(self.weights, strict=False)


@dataclass
class Progress:
    """The schedule and the position in the data follow from `step` and the run's settings."""

    step: int = 0
    best: Best | None = None


def changing_state(trainer: Trainer) -> dict[str, Tensor]:
    """The model's `state_dict` without the parameters that do not train."""
    frozen = {each._storage for each in trainer.model.parameters()}
    frozen -= {each._storage for each in trainer.trained.values()}
    return {name: each for name, each in trainer.model.state_dict().items() if each._storage not in frozen}


def _model_state(trainer: Trainer, base: Base | None) -> dict[str, Tensor]:
    return changing_state(trainer) if base else trainer.model.state_dict()


def _checksum_of(array: np.ndarray) -> tuple[object, ...]:
    return array.dtype.name, array.shape, zlib.crc32(array.reshape(-1).view(np.uint8).data)


def _total(checksums: Mapping[str, object], metadata: Mapping[str, str]) -> np.ndarray:
    text = json.dumps([checksums, metadata], sort_keys=True)
    return np.frombuffer(zlib.crc32(text.encode()).to_bytes(4, "little"), np.uint8)


def save_checkpoint(path: Path, trainer: Trainer, progress: Progress) -> None:
    base, best = Base.of(trainer.model), progress.best
    tensors: dict[str, Any] = {f"model/{name}": each for name, each in _model_state(trainer, base).items()}
    numbers: dict[str, Any] = {}
    for name, parameter in trainer.trained.items():
        for key, each in sorted(trainer.optimizer.state.get(parameter, {}).items()):
            (tensors if hasattr(each, "shape") else numbers)[f"optimizer/{name}/{key}"] = each
    tensors |= {f"best/{name}": each for name, each in (best.weights if best else {}).items()}
    tensors["random_state"] = wg.random.get_state()
    notes = {
        "step": progress.step,
        "loss_scaler": trainer.scaler.state_dict(),
        "optimizer": {"class": type(trainer.optimizer).__name__, "state": numbers},
        "kernels": first_use.choices(),
        "base": base and base._asdict(),
        "best": best and {"step": best.step, "val_loss": best.val_loss},
    }
    metadata = {_VERSION_KEY: CHECKPOINT_VERSION} | {key: json.dumps(value) for key, value in notes.items()}
    checksums: dict[str, object] = {}

    def download(name: str) -> np.ndarray:
        array = tensors[name].numpy() if isinstance(tensors[name], Tensor) else np.asarray(tensors[name])
        checksums[name] = _checksum_of(array)
        return array

    entries = {name: Deferred(each.shape, each.dtype, partial(download, name)) for name, each in tensors.items()}
    # The narrowest type is written last, so by then every other tensor has passed.
    entries[_CHECKSUM] = Deferred((4,), np.dtype(np.uint8), lambda: _total(checksums, metadata))
    wg.save(entries, path, metadata)


@dataclass(frozen=True)
class Checkpoint:
    """A checkpoint whose checksum holds. Version 1 has none."""

    path: Path
    version: str
    step: int
    base: Base | None

    @staticmethod
    def read(path: Path) -> Checkpoint:
        with TensorFile(path) as file:
            if (version := file.metadata.get(_VERSION_KEY)) not in ("1", CHECKPOINT_VERSION):
                cause = f"has checkpoint version {version}, but this wgtensor reads 1 and {CHECKPOINT_VERSION}"
                raise ValueError(f"{path}: {cause if version else 'not a checkpoint'}")
            with _blaming(path):
                if version != "1" or _CHECKSUM in file.shapes:
                    checksums = {name: _checksum_of(file.raw(name)) for name in file.shapes if name != _CHECKSUM}
                    if not np.array_equal(_total(checksums, file.metadata), file.raw(_CHECKSUM)):
                        raise ValueError("its contents do not match its checksum")
                if (step := int(file.metadata["step"])) < 1:
                    raise ValueError(f"its step is {step}")
                base = json.loads(file.metadata.get("base", "null"))
                return Checkpoint(path, version, step, base and Base(**base))

    def restore(self, trainer: Trainer) -> Progress:
        """Changes the trainer only if the whole checkpoint suits it."""
        with TensorFile(self.path) as file, _blaming(self.path):
            notes = {key: json.loads(value) for key, value in file.metadata.items()}
            groups: defaultdict[str, dict[str, Any]] = defaultdict(dict)
            for name in [each for each in file.shapes if each not in (_CHECKSUM, "random_state")]:
                group, _, rest = name.partition("/")
                if group not in ("model", "optimizer", "best"):
                    raise ValueError(f"it has a tensor named {name!r}")
                groups[group][name if group == "optimizer" else rest] = file.raw(name)
            random_state, found = file.raw("random_state"), Base.of(trainer.model)
            if self.base and (found is None or found.fingerprint != self.base.fingerprint):
                raise ValueError(f"it adapts {self.base.name}, and this model has other weights")
            _check_like(groups["model"], _model_state(trainer, self.base))
            _check_like({"random_state": random_state}, {"random_state": wg.random.get_state()})
            saved = notes.get("optimizer", {"class": "AdamW", "state": {}})
            if saved["class"] != (kind := type(trainer.optimizer).__name__):
                raise ValueError(f"its optimiser is {saved['class']}, not {kind}")
            if self.version == "1":
                _check_released(groups, trainer, self.step, notes["loss_scaler"])

            first_use.impose(notes.get("kernels"))
            _load_optimizer(trainer, groups["optimizer"] | saved["state"])
            trainer.scaler.load_state_dict(notes["loss_scaler"])
            trainer.model.load_state_dict(groups["model"], strict=False)
            wg.random.set_state(random_state)
            trainer.skip_schedule(self.step)
            weights = {name: each.copy() for name, each in groups["best"].items()}
            return Progress(self.step, Best(**notes["best"], weights=weights) if notes.get("best") else None)


@contextmanager
def _blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except (ValueError, TypeError, LookupError, RuntimeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise ValueError(f"{path}: damaged, or from another run: {cause}. Nothing was changed") from None


def _check_like(found: Mapping[str, Any], wanted: Mapping[str, Any]) -> None:
    if odd := found.keys() ^ wanted.keys():
        raise ValueError(f"it {'should not have' if min(odd) in found else 'lacks'} the tensor {min(odd)!r}")
    for name, each in wanted.items():
        if (found[name].dtype, found[name].shape) != (each.dtype, each.shape):
            raise ValueError(f"{name!r} is {found[name].dtype} {found[name].shape}, not {each.dtype} {each.shape}")


def _check_released(groups: Mapping[str, Any], trainer: Trainer, step: int, scaler: Mapping[str, Any]) -> None:
    """With no checksum, this checks all that follows from the run's settings."""
    states = groups["optimizer"]
    wanted: dict[str, Any] = {}
    for name, parameter in trainer.trained.items():
        wanted |= {f"optimizer/{name}/{key}": parameter for key in ("exp_avg", "exp_avg_sq")}
        wanted[f"optimizer/{name}/step"] = np.zeros((), np.int32)
    _check_like(states, wanted)
    # Each skipped step halved the loss scale, and each long run without one doubled it.
    skips = math.log2(2**16 / scaler["scale"]) + step // scaler["growth_interval"] if scaler else 0
    for name, array in (groups["model"] | states).items():
        if name.endswith("/step") and not step - skips <= array <= step:
            raise ValueError(f"its step is {step}, but {name!r} is {array}")
        if not np.isfinite(array).all():
            raise ValueError(f"{name!r} is not finite")


def _load_optimizer(trainer: Trainer, entries: Mapping[str, Any]) -> None:
    numbers = {name: number for number, name in enumerate(trainer.trained)}
    states: defaultdict[int, dict[str, Any]] = defaultdict(dict)
    for path, value in entries.items():
        name, _, key = path.removeprefix("optimizer/").rpartition("/")
        states[numbers[name]][key] = value
    trainer.optimizer.load_state_dict(trainer.optimizer.state_dict() | {"state": states})
