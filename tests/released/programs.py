"""What `make_fixtures.py` runs on the released code, and the tests on today's. It uses only released names."""

import argparse
import importlib
import inspect

import numpy as np

import wgtensor as wg
import wgtensor.nn.functional as F
from wgtensor import cli, nn

MODULES = "random nn nn.functional nn.init nn.utils optim optim.lr_scheduler models distributed export testing"
IDS = np.arange(16, dtype=np.int32).reshape(2, 8) * 7 % 23
X = np.linspace(-1, 1, 16, dtype=np.float32).reshape(2, 8)

#: Each run's flags. The fixture stops after `STOPPED_AT` steps, and is resumed up to `RESUMED_TO`.
_COMMON = "-b 4 -t 16 -v 2 -m 1 -s 0 -l 0.01"
_TINY = f"--layers 1 --heads 2 --width 8 {_COMMON}"
RUNS = {
    "plain": f"--data text.txt {_TINY} --dropout 0.1 --warmup 4 --weight-decay 0.1",
    "mixed": f"--data tokens {_TINY} --precision mixed --accumulate 2",
    "lora": f"--data records.jsonl --model llama --lora 2 {_COMMON}",
}
STOPPED_AT, RESUMED_TO = 2, 5
#: The methods by which Python itself uses an object, apart from those that only pickling calls.
_PLUMBING = {"__init__", "__new__", "__init_subclass__", "__reduce__", "__getstate__", "__setstate__"}
_PLUMBING |= {"__setattr__", "__delattr__", "__getattr__"}


def parameters_of(target):
    """Each as "name kind default". A default that is not a literal only shows that there is one."""
    try:
        parameters = inspect.signature(target).parameters.values()
    except (TypeError, ValueError):
        return None
    literal = (type(None), bool, int, float, str, tuple)
    return [
        f"{each.name} {each.kind.value} "
        + ("" if each.default is each.empty else repr(each.default) if isinstance(each.default, literal) else "...")
        for each in parameters
    ]


def public_names():
    """Every public object, by its dotted path."""
    found = {}
    for name in ["wgtensor", *(f"wgtensor.{each}" for each in MODULES.split())]:
        module = importlib.import_module(name)
        found |= {f"{name}.{each}": getattr(module, each) for each in module.__all__}
    return found


def members_of(owner):
    """The public members that this package gives a class."""
    names = {name for base in owner.__mro__ if base.__module__.startswith("wgtensor") for name in vars(base)}
    special = {name for name in names - _PLUMBING if name.endswith("__") and inspect.isfunction(getattr(owner, name))}
    return sorted(special | {name for name in names if not name.startswith("_")})


def flags():
    """For each command, what each flag takes."""
    (commands,) = [each for each in cli._parser()._actions if isinstance(each, argparse._SubParsersAction)]
    return {
        command: {
            name: {"nargs": action.nargs, "choices": list(action.choices or ())}
            for action in parser._actions
            for name in action.option_strings or [action.dest]
        }
        for command, parser in commands.choices.items()
    }


def outputs_of(model):
    if hasattr(model, "config"):
        return model.eval()(IDS).numpy()
    return model.eval()(wg.asarray(X[None] if isinstance(model, nn.TransformerEncoderLayer) else X)).numpy()


def train(model, optimizer, schedule, scaler, steps):
    losses = []
    for _ in range(steps):
        optimizer.zero_grad()
        loss = F.mse_loss(model(X), X[:, :2])
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        schedule.step()
        losses.append(loss.item())
    return losses


def trainer(kind):
    model, schedules = nn.Linear(8, 2), wg.optim.lr_scheduler
    if kind == "adam":
        optimizer = wg.optim.AdamW(model.parameters(), lr=0.1)
        parts = [schedules.LinearLR(optimizer, 0.1, 1, 3), schedules.CosineAnnealingLR(optimizer, 4)]
        schedule = schedules.SequentialLR(optimizer, parts, [3])
    else:
        optimizer = wg.optim.SGD(model.parameters(), lr=0.05, momentum=0.9)
        schedule = schedules.WarmupCosineLR(optimizer, 3, 8)
    return model, optimizer, schedule, wg.optim.GradScaler(256.0, growth_interval=3)
