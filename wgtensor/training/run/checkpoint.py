"""All the state of a run, in one safetensors file that is replaced atomically."""

from __future__ import annotations

import json
from collections import defaultdict
from pathlib import Path
from typing import Any

import wgtensor as wg
from wgtensor._serialization import TensorFile
from wgtensor.training.trainer import Trainer

CHECKPOINT_VERSION = "1"
_VERSION_KEY = "wgtensor_checkpoint"


def save_checkpoint(path: Path, trainer: Trainer, step: int) -> None:
    """The schedule and the position in the data follow from `step` and the run's settings."""
    tensors: dict[str, Any] = {f"model/{name}": each for name, each in trainer.model.state_dict().items()}
    for name, parameter in trainer.trained.items():
        tensors |= {f"optimizer/{name}/{key}": each for key, each in trainer.optimizer.state[parameter].items()}
    tensors["random_state"] = wg.random.get_state()
    metadata = {"step": str(step), "loss_scaler": json.dumps(trainer.scaler.state_dict())}
    wg.save(tensors, path, {_VERSION_KEY: CHECKPOINT_VERSION, **metadata})


def load_checkpoint(path: Path, trainer: Trainer) -> int:
    """Returns the number of steps taken."""
    with TensorFile(path) as file:
        if (version := file.metadata.get(_VERSION_KEY)) != CHECKPOINT_VERSION:
            cause = f"has checkpoint version {version}, but this wgtensor reads {CHECKPOINT_VERSION}"
            raise ValueError(f"{path}: {cause if version else 'not a checkpoint'}")
        try:
            return _restore(file, trainer)
        except (ValueError, LookupError, RuntimeError) as error:
            raise ValueError(f"{path}: damaged, or from another run: {error}") from None


def _restore(file: TensorFile, trainer: Trainer) -> int:
    weights = {}
    states: defaultdict[str, dict[str, Any]] = defaultdict(dict)
    for name in file.shapes:
        match name.split("/"):
            case ["model", parameter]:
                weights[parameter] = file.array(name)
            case ["optimizer", parameter, key]:
                states[parameter][key] = file.array(name)
    trainer.model.load_state_dict(weights)
    state = {number: states[name] for number, name in enumerate(trainer.trained)}
    trainer.optimizer.load_state_dict(trainer.optimizer.state_dict() | {"state": state})
    trainer.scaler.load_state_dict(json.loads(file.metadata["loss_scaler"]))
    wg.random.set_state(file.array("random_state"))
    step = int(file.metadata["step"])
    trainer.start_schedule(step)
    return step
