"""`export`: checks its arguments, and writes the folder."""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path, PureWindowsPath
from typing import Any

import numpy as np

from wgtensor._serialization import PathLike, save
from wgtensor._tensor import Tensor
from wgtensor.export._folder import FORMAT, FORMAT_VERSION, MANIFEST, earlier_files, replacing_export
from wgtensor.export._linking import Program
from wgtensor.export._recording import Recorded
from wgtensor.nn import Module
from wgtensor.optim import Optimizer
from wgtensor.stream import stream

WEB = Path(__file__).parent / "web"
_WEIGHTS, _STATE = "model.safetensors", "state.safetensors"
_RUNNER = ("wgtensor.js", "wgtensor.d.ts")
_PAGE_HELPERS = ("wgtensor-page.js", "wgtensor-page.css")


def export(
    function: Callable[..., Any] | Mapping[str, Callable[..., Any]],
    args: Sequence[Any] | Mapping[str, Sequence[Any]] | Tensor | np.ndarray,
    folder: PathLike,
    *,
    tensors: Module | Mapping[str, Any] | None = None,
    files: Mapping[str, PathLike | bytes] | None = None,
    metadata: Any = None,
) -> Path:
    """Writes `function` and all that it uses to `folder`, as WGSL, weights and an ES module that runs them.

    The function is recorded but not run, so weights, optimisers and random numbers stay where they are.
    What cannot work in a browser raises `ExportError`. Returns the folder.

    Args:
        function: A plain or captured function, or a module. JavaScript calls it by its `__name__`, or as
            "forward" if it has none. A dict of functions by name exports them together, sharing their state.
        args: A tuple of example arguments, or a dict with one for each function. Tensors and arrays give the
            shapes and types of what JavaScript passes; any other argument keeps its value.
        folder: New, empty, or an earlier export, whose own files are replaced.
        tensors: What JavaScript can read, write and save by name: a module, or a dict of tensors, modules
            and optimisers. The default is `function` if that is a module.
        files: More files for the folder, such as a page: for each name, a path or the contents.
        metadata: Anything that JSON can hold, for `program.metadata`.

    >>> import tempfile
    >>> model = nn.Linear(3, 1)
    >>> with tempfile.TemporaryDirectory() as folder:
    ...     sorted(wg.load(wg.export(model, (wg.zeros((8, 3)),), folder) / "model.safetensors"))
    ['bias', 'weight']
    """
    if not isinstance(folder, str | os.PathLike):
        raise TypeError(f"export: the third argument must be the folder's path, not {type(folder).__name__}")
    if folder == "":
        raise ValueError("export: the folder's path must not be empty")
    folder, calls = Path(folder).expanduser(), _calls(function, args)
    if tensors is None:
        tensors = function if isinstance(function, Module) else {}
    _by_name(tensors)
    contents = _contents(files or {})
    try:
        json.dumps(metadata, allow_nan=False)
    except (TypeError, ValueError) as error:
        raise TypeError(f"export: JSON cannot hold the metadata: {error}") from None
    earlier_files(folder)

    with stream.lock:
        recorded = [Recorded(*call) for call in calls]
        # An optimiser that has not stepped yet has its state only now.
        named = _by_name(tensors)
        program = Program(recorded, named)
        contents |= program.sources()
        header = {"format": FORMAT, "version": FORMAT_VERSION, "files": sorted([*contents, _WEIGHTS, _STATE])}
        manifest = header | {"metadata": metadata} | program.manifest
        contents[MANIFEST] = json.dumps(manifest, separators=(",", ":")).encode() + b"\n"
        with replacing_export(folder) as staged:
            save(named, staged / _WEIGHTS, {"format": "pt"})
            save(program.unnamed_state(), staged / _STATE)
            for name, data in contents.items():
                (staged / name).parent.mkdir(parents=True, exist_ok=True)
                (staged / name).write_bytes(data)
    return folder


def _calls(function: Any, args: Any) -> list[tuple[str, Callable[..., Any], Sequence[Any]]]:
    if not isinstance(function, Mapping):
        name = getattr(function, "__name__", "")
        name = name if name.isidentifier() else "forward"
        function, args = {name: function}, {name: args}
    elif not function or not isinstance(args, Mapping) or args.keys() != function.keys():
        raise TypeError("export: a dict of functions must not be empty, and needs a dict of args with the same names")
    calls: list[tuple[str, Callable[..., Any], Sequence[Any]]] = []
    for name, each in function.items():
        given = (args[name],) if isinstance(args[name], Tensor | np.ndarray) else args[name]
        if not isinstance(name, str):
            raise TypeError(f"export: the functions' names must be strings, not {name!r}")
        if not callable(each):
            raise TypeError(f"export: needs a function, a module or a dict of them, not {type(each).__name__}")
        if not isinstance(given, tuple | list):
            raise TypeError(f"export: the example arguments of {name} must be a tuple, not {type(given).__name__}")
        calls.append((name, each, given))
    return calls


def _by_name(tensors: Any) -> dict[str, Tensor]:
    if not isinstance(tensors, Module | Mapping):
        raise TypeError(f"export: tensors must be a module or a dict by name, not {type(tensors).__name__}")
    named: dict[str, Tensor] = {}
    for name, tensor in _leaves(tensors, ()):
        if named.setdefault(name, tensor) is not tensor:
            raise ValueError(f"export: two tensors have the name {name!r}")
    return named


def _leaves(tree: Any, path: tuple[str, ...]) -> Iterator[tuple[str, Tensor]]:
    if isinstance(tree, Module):
        tree = tree.state_dict()
    elif isinstance(tree, Optimizer):
        states = tree.state_dict()["state"].items()
        tree = {f"{n}.{key}": each for n, state in states for key, each in state.items() if isinstance(each, Tensor)}
    if isinstance(tree, Tensor):
        yield ".".join(path), tree
    elif isinstance(tree, Mapping):
        for key, each in tree.items():
            yield from _leaves(each, (*path, str(key)))
    else:
        kind = type(tree).__name__
        raise TypeError(f"export: {'.'.join(path)!r} must be a tensor, a module or an optimiser, not {kind}")


def _contents(files: Mapping[str, PathLike | bytes]) -> dict[str, bytes]:
    """The runner and the user's files."""
    if not isinstance(files, Mapping):
        raise TypeError(f"export: files must be a dict of paths or bytes by name, not {type(files).__name__}")
    for name in files:
        # Windows's rules are the stricter, with two separators and drives.
        path = PureWindowsPath(name)
        if path.anchor or not path.parts or ".." in path.parts or path.as_posix() != name:
            raise ValueError(f"export: the file name {name!r} must be a plain relative path, such as 'js/app.js'")
        if path.parts[0].lower() in (MANIFEST, _WEIGHTS, _STATE, "kernels", *_RUNNER, *_PAGE_HELPERS):
            raise ValueError(f"export: the file name {name!r} is taken by the export itself")
    own = {name: WEB / name for name in (*_RUNNER, *(_PAGE_HELPERS if "index.html" in files else ()))}
    sources = {**own, **files}.items()
    return {name: each if isinstance(each, bytes) else Path(each).read_bytes() for name, each in sources}
