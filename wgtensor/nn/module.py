"""`Module`: a tree of parameters, buffers and other modules, with a forward function."""

from __future__ import annotations

import textwrap
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, Self, TypeVar

from wgtensor import dtypes
from wgtensor._tensor import Tensor
from wgtensor._tensor.gradients import clear_gradients
from wgtensor.kernels.core import ArrayLike, as_tensor, converted, filled, overwrite
from wgtensor.nn.hooks import Hookable, call_with_hooks
from wgtensor.nn.parameter import Buffer, Parameter, change_type
from wgtensor.stream.settings import Settings, as_settings

T = TypeVar("T")

_TABLES = ("_parameters", "_buffers", "_modules")
#: Methods whose names released models may have given to members. A member then hides the method.
_SHARED_NAMES = frozenset({"bfloat16", "clear", "cpu", "float", "half", "to"})


class IncompatibleKeys(NamedTuple):
    """What `Module.load_state_dict` returns."""

    missing_keys: list[str]
    unexpected_keys: list[str]


class Module(Hookable):
    """The base of every layer and model. Assign parameters and modules as attributes, and define `forward`.

    >>> class Scale(nn.Module):
    ...     def __init__(self):
    ...         super().__init__()
    ...         self.factor = nn.Parameter([2.0])
    ...     def forward(self, x):
    ...         return x * self.factor
    >>> Scale()(wg.tensor([3.0])).tolist(), list(Scale().state_dict())
    ([6.0], ['factor'])
    """

    # Members are in these tables for their order and kind, and also in `__dict__` for quick access.
    _parameters: dict[str, Parameter | None]
    _buffers: dict[str, Tensor | None]
    _modules: dict[str, Module | None]
    _transient_buffers: set[str]
    _mode: Settings

    def __init__(self) -> None:
        vars(self).update(_parameters={}, _buffers={}, _modules={}, _transient_buffers=set())
        self._mode = Settings(training=True)

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state, _mode=as_settings(state["_mode"]))

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """What calling the module computes."""
        raise NotImplementedError(f"{type(self).__name__} has no forward method")

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        if self._module_hooks:
            return call_with_hooks(self, args, kwargs)
        return self.forward(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        if name in (*_TABLES, "_mode"):
            raise AttributeError(f"{type(self).__name__}.__init__ must call super().__init__() first")
        # Repeats the failed lookup, so that an error inside a property keeps its own message.
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        own = vars(self)
        if isinstance(value, Parameter) or name in own.get("_parameters", ()):
            self._register(self._parameters, name, value, Parameter)
        elif isinstance(value, Module) or name in own.get("_modules", ()):
            self._register(self._modules, name, value, Module)
        elif isinstance(value, Buffer) and value is not own.get(name):
            self.register_buffer(name, value, value.persistent)
        elif name in own.get("_buffers", ()):
            self._register(self._buffers, name, value, Tensor)
        else:
            object.__setattr__(self, name, value)

    def __delattr__(self, name: str) -> None:
        object.__delattr__(self, name)
        for table in _TABLES:
            if name in vars(self).get(table, ()):
                del vars(self)[table][name]
                self._transient_buffers.discard(name)

    def _register(self, table: dict[str, Any], name: str, value: Any, kind: type) -> None:
        owner = type(self).__name__
        if not isinstance(name, str):
            raise TypeError(f"{owner}: a member's name must be a string, not {type(name).__name__}")
        if not name or "." in name or name in _TABLES or (hasattr(type(self), name) and name not in _SHARED_NAMES):
            raise KeyError(f"{owner}: {name!r} cannot name a member: it is empty, has a dot, or is taken")
        if value is not None and not isinstance(value, kind):
            raise TypeError(f"{owner}.{name}: needs a {kind.__name__} or None, not {type(value).__name__}")
        if name not in table and name in vars(self):
            delattr(self, name)
        table[name] = vars(self)[name] = value

    def register_parameter(self, name: str, param: Parameter | None) -> None:
        """Adds a parameter, as assigning one does. None reserves the name."""
        self._register(self._parameters, name, param, Parameter)

    def register_buffer(self, name: str, tensor: ArrayLike | None, persistent: bool = True) -> None:
        """Adds a tensor that is state but is not trained. `state_dict` has it if it is `persistent`."""
        self._register(self._buffers, name, None if tensor is None else as_tensor(tensor, "register_buffer"), Tensor)
        (self._transient_buffers.discard if persistent else self._transient_buffers.add)(name)

    def add_module(self, name: str, module: Module | None) -> None:
        """Adds a child, as assigning one does."""
        self._register(self._modules, name, module, Module)

    register_module = add_module

    def named_children(self) -> Iterator[tuple[str, Module]]:
        """The modules directly inside this one, each once, with their names."""
        return _distinct((name, child) for name, child in self._modules.items() if child is not None)

    def children(self) -> Iterator[Module]:
        """The modules directly inside this one."""
        return (child for _, child in self.named_children())

    def named_modules(self, *, prefix: str = "", remove_duplicate: bool = True) -> Iterator[tuple[str, Module]]:
        """This module and all below it, parents first, with their dotted names."""
        seen = set()
        stack: list[tuple[str, Module]] = [(prefix, self)]
        while stack:
            path, module = stack.pop()
            if remove_duplicate and id(module) in seen:
                continue
            seen.add(id(module))
            yield path, module
            below = reversed(module._modules.items())
            stack += [(_join(path, name), child) for name, child in below if child is not None]

    def modules(self) -> Iterator[Module]:
        """This module and all below it."""
        return (module for _, module in self.named_modules())

    def _named(self, table: str, prefix: str, recurse: bool, remove_duplicate: bool) -> Iterator[tuple[str, Any]]:
        modules = self.named_modules(prefix=prefix, remove_duplicate=remove_duplicate) if recurse else [(prefix, self)]
        members = (
            (_join(path, name), member)
            for path, module in modules
            for name, member in getattr(module, table).items()
            if member is not None
        )
        return _distinct(members) if remove_duplicate else members

    def named_parameters(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Parameter]]:
        """The parameters with their dotted names. A tied one comes once, under its first name."""
        return self._named("_parameters", prefix, recurse, remove_duplicate)

    def parameters(self, recurse: bool = True) -> Iterator[Parameter]:
        """The parameters, each once."""
        return (parameter for _, parameter in self.named_parameters(recurse=recurse))

    def named_buffers(
        self, prefix: str = "", recurse: bool = True, remove_duplicate: bool = True
    ) -> Iterator[tuple[str, Tensor]]:
        """The buffers with their dotted names."""
        return self._named("_buffers", prefix, recurse, remove_duplicate)

    def buffers(self, recurse: bool = True) -> Iterator[Tensor]:
        """The buffers, each once."""
        return (buffer for _, buffer in self.named_buffers(recurse=recurse))

    def get_submodule(self, target: str) -> Module:
        """The module with a dotted name, such as `"blocks.0.mlp"`."""
        module = self
        for name in target.split(".") if target else ():
            if (child := module._modules.get(name)) is None:
                raise AttributeError(f"get_submodule: {type(module).__name__} has no module {name!r} (in {target!r})")
            module = child
        return module

    def get_parameter(self, target: str) -> Parameter:
        """The parameter with a dotted name."""
        path, _, name = target.rpartition(".")
        if (parameter := self.get_submodule(path)._parameters.get(name)) is None:
            raise AttributeError(f"get_parameter: {type(self).__name__} has no parameter {target!r}")
        return parameter

    def get_buffer(self, target: str) -> Tensor:
        """The buffer with a dotted name."""
        path, _, name = target.rpartition(".")
        if (buffer := self.get_submodule(path)._buffers.get(name)) is None:
            raise AttributeError(f"get_buffer: {type(self).__name__} has no buffer {target!r}")
        return buffer

    def set_submodule(self, target: str, module: Module, strict: bool = False) -> None:
        """Puts `module` at a dotted name. With `strict`, it must replace a module that is there."""
        path, _, name = target.rpartition(".")
        parent = self.get_submodule(path)
        if strict or hasattr(parent, name):
            self.get_submodule(target)
        parent.add_module(name, module)

    def apply(self, fn: Callable[[Module], object]) -> Self:
        """Calls `fn` on every module, children first."""
        for child in list(self.children()):
            child.apply(fn)
        fn(self)
        return self

    def state_dict(self, *, prefix: str = "", keep_vars: bool = False) -> dict[str, Tensor]:
        """The parameters and persistent buffers by name, a tied one under each of its names.

        The tensors share the module's memory, so copy them to keep a snapshot.
        """
        return {
            prefix + _join(path, name): tensor if keep_vars else tensor.detach()
            for path, module in self.named_modules(remove_duplicate=False)
            for name, tensor in (*module._parameters.items(), *module._buffers.items())
            if tensor is not None and name not in module._transient_buffers
        }

    def load_state_dict(self, state_dict: Mapping[str, ArrayLike], strict: bool = True) -> IncompatibleKeys:
        """Copies tensors or arrays into the module's own, so optimisers and captured functions carry on.

        A wrong shape, or with `strict` a missing or unexpected name, raises before anything has changed.
        """
        op = f"{type(self).__name__}.load_state_dict"
        if not isinstance(state_dict, Mapping):
            raise TypeError(f"{op}: needs a mapping from names to tensors, not {type(state_dict).__name__}")
        targets = self.state_dict()
        keys = IncompatibleKeys(
            [name for name in targets if name not in state_dict], [name for name in state_dict if name not in targets]
        )
        kinds = zip(("missing", "unexpected"), keys, strict=True)
        problems = [f"{kind} keys {names}" for kind, names in kinds if names and strict]
        sources: dict[str, Any] = {}
        for name, target in targets.items():
            if name in state_dict:
                source = state_dict[name]
                if not isinstance(source, Tensor):
                    source = dtypes.host_array(source, target.dtype, f"{op}: {name}")
                if source.shape != target.shape:
                    problems.append(f"size mismatch for {name}: it has shape {target.shape}, not {source.shape}")
                sources[name] = source
        if problems:
            raise RuntimeError(f"{op}: {'; '.join(problems)}")
        written = {target._storage for target in targets.values()}
        for name, source in sources.items():
            if isinstance(source, Tensor) and source._storage in written:
                sources[name] = converted(source)
        for name, source in sources.items():
            overwrite(targets[name], as_tensor(source, op), op)
        return keys

    @property
    def training(self) -> bool:
        """Whether the module is in training mode. A captured function keeps a recording for each mode."""
        return self._mode["training"]

    @training.setter
    def training(self, mode: bool) -> None:
        self._mode["training"] = mode

    def train(self, mode: bool = True) -> Self:
        """Sets the mode of this module and all below it, which dropout and batch norm follow."""
        if not isinstance(mode, bool):
            raise ValueError(f"train: mode must be True or False, not {mode!r}")
        self.training = mode
        for child in self.children():
            child.train(mode)
        return self

    def eval(self) -> Self:
        """`train(False)`."""
        return self.train(False)

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Freezes or unfreezes every parameter."""
        for parameter in self.parameters():
            parameter.requires_grad = requires_grad
        return self

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Drops every parameter's gradient, or fills it with zeros."""
        clear_gradients(self.parameters(), set_to_none)

    def to(self, *args: Any, **kwargs: Any) -> Self:
        """Takes the arguments of `Tensor.to`. A float type converts the float parameters and buffers, in place.

        Parameters stay the same objects, and their gradients follow. Quantised weights stay as they are.
        """
        # No conversion gives these two the same type unless it names one.
        first, second = (filled((0,), 0, each).to(*args, **kwargs).dtype for each in (dtypes.float32, dtypes.float16))
        return self._with_float_type(first) if first is second else self

    def _with_float_type(self, dtype: dtypes.DType) -> Self:
        if not dtypes.is_float(dtype):
            raise TypeError(f"{type(self).__name__}.to: needs float32, float16 or bfloat16, not {dtype}")

        def differs(x: Tensor) -> bool:
            return dtypes.is_float(x.dtype) and x.dtype is not dtype and not x._storage.is_packed

        for parameter in filter(differs, self.parameters()):
            change_type(parameter, dtype)
        # A buffer may be the caller's own tensor, so it is replaced.
        copies = {id(each): (each, converted(each, dtype)) for each in filter(differs, self.buffers())}
        for module in self.modules():
            for name, buffer in list(module._buffers.items()):
                if id(buffer) in copies:
                    setattr(module, name, copies[id(buffer)][1])
        return self

    def float(self) -> Self:
        """`to(float32)`."""
        return self._with_float_type(dtypes.float32)

    def half(self) -> Self:
        """`to(float16)`."""
        return self._with_float_type(dtypes.float16)

    def bfloat16(self) -> Self:
        """`to(bfloat16)`."""
        return self._with_float_type(dtypes.bfloat16)

    def cpu(self) -> Self:
        """This module. Its tensors stay on the one device, from which `numpy()` reads them."""
        return self

    def extra_repr(self) -> str:
        """The settings that `repr` shows."""
        return ""

    def __repr__(self) -> str:
        lines = self.extra_repr().splitlines() + [f"({name}): {child!r}" for name, child in self._modules.items()]
        inside = "\n".join(lines)
        if self._modules or len(lines) > 1:
            inside = f"\n{textwrap.indent(inside, '  ')}\n"
        return f"{type(self).__name__}({inside})"


def _join(path: str, name: str) -> str:
    return f"{path}.{name}" if path else name


def _distinct(named: Iterable[tuple[str, T]]) -> Iterator[tuple[str, T]]:
    seen = set()
    for name, member in named:
        if id(member) not in seen:
            seen.add(id(member))
            yield name, member
