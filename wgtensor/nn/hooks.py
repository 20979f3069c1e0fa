"""Functions that run before and after a module's forward and backward passes."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, Self, TypedDict

from wgtensor._tensor import Tensor
from wgtensor.errors import warn
from wgtensor.graph.history import alias, record_several
from wgtensor.graph.modes import grad_mode
from wgtensor.graph.nodes import Rule, needs_grad, with_node
from wgtensor.graph.trees import tensors_in
from wgtensor.ops.batching import levels_of

Kind = Literal["forward_pre", "forward", "backward_pre", "backward"]


class Hook(TypedDict):
    """A plain dict, so that a pickle of a module names nothing internal."""

    kind: Kind
    function: Callable[..., Any]
    with_kwargs: bool
    always_call: bool


class RemovableHandle:
    """What registering a module's hook returns. As a context manager, it removes the hook at the block's end."""

    def __init__(self, hooks: list[Hook], hook: Hook) -> None:
        self._hooks, self._hook = hooks, hook

    def remove(self) -> None:
        """Takes the hook off its module, if it is still there."""
        self._hooks[:] = [each for each in self._hooks if each is not self._hook]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *error: object) -> None:
        self.remove()


class Hookable:
    """The part of `Module` that registers hooks. Each method's handle has `remove`."""

    #: A module gets a list of its own with its first hook. `capture` watches it as it does any attribute.
    _module_hooks: Sequence[Hook] = ()

    def _add_module_hook(
        self, kind: Kind, function: Any, prepend: bool, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        if not callable(function):
            raise TypeError(f"{type(self).__name__}: a hook must be callable, not {type(function).__name__}")
        hook = Hook(kind=kind, function=function, with_kwargs=bool(with_kwargs), always_call=always_call)
        hooks = vars(self).setdefault("_module_hooks", [])
        hooks.insert(0 if prepend else len(hooks), hook)
        return RemovableHandle(hooks, hook)

    def register_forward_pre_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False
    ) -> RemovableHandle:
        """Calls `hook(module, args)` before `forward`. It may return other arguments.

        With `with_kwargs` it is `hook(module, args, kwargs)`, and may return another `(args, kwargs)`.
        """
        return self._add_module_hook("forward_pre", hook, prepend, with_kwargs)

    def register_forward_hook(
        self, hook: Callable[..., Any], *, prepend: bool = False, with_kwargs: bool = False, always_call: bool = False
    ) -> RemovableHandle:
        """Calls `hook(module, args, result)` after `forward`. It may return another result.

        With `with_kwargs` it is `hook(module, args, kwargs, result)`. With `always_call` it also runs after an error.

        >>> layer = nn.ReLU()
        >>> with layer.register_forward_hook(lambda module, args, result: result + 1):
        ...     layer(wg.tensor([-2.0, 2.0])).tolist()
        [1.0, 3.0]
        """
        return self._add_module_hook("forward", hook, prepend, with_kwargs, always_call)

    def register_full_backward_pre_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Calls `hook(module, grad_output)` once the results have their gradients. It may return another tuple."""
        return self._add_module_hook("backward_pre", hook, prepend)

    def register_full_backward_hook(self, hook: Callable[..., Any], prepend: bool = False) -> RemovableHandle:
        """Calls `hook(module, grad_input, grad_output)` once the positional arguments have their gradients.

        Both are tuples, with None for a value that has no gradient. The hook may return another `grad_input`.
        """
        return self._add_module_hook("backward", hook, prepend)


def call_with_hooks(module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Any:
    def of_kind(kind: Kind) -> list[Hook]:
        return [each for each in module._module_hooks if each["kind"] == kind]

    def after(hook: Hook, result: Any) -> Any:
        replacement = hook["function"](module, args, *[kwargs] * hook["with_kwargs"], result)
        return result if replacement is None else replacement

    result, waiting = None, None
    try:
        for hook in of_kind("forward_pre"):
            args, kwargs = _before(hook, module, args, kwargs)
        backward = _BackwardHooks(module, of_kind("backward_pre"), of_kind("backward"))
        args = backward.watch_inputs(args)
        result = module.forward(*args, **kwargs)
        waiting = of_kind("forward")
        while waiting:
            result = after(waiting.pop(0), result)
    except Exception:
        for hook in of_kind("forward") if waiting is None else waiting:
            try:
                result = after(hook, result) if hook["always_call"] else result
            except Exception as error:
                warn(f"{type(module).__name__}: after an error, a hook with always_call=True raised another: {error!r}")
        raise
    return backward.watch_outputs(result)


def _before(hook: Hook, module: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> tuple[Any, Any]:
    given = hook["function"](module, args, *[kwargs] * hook["with_kwargs"])
    if given is None:
        return args, kwargs
    if not hook["with_kwargs"]:
        return given if isinstance(given, tuple) else (given,), kwargs
    if not (isinstance(given, tuple) and len(given) == 2):
        raise RuntimeError("register_forward_pre_hook: with with_kwargs, the hook must return None or (args, kwargs)")
    return given


class _Together(Rule):
    """Passes on the gradients of several tensors, once all of them have arrived."""

    __slots__ = ()
    name, composes = "module_hook", True

    def backward(self, gradient: Any, /, *saved: Any) -> Sequence[Any]:
        return list(gradient)


def _watched(values: Sequence[Any], change: Callable[[tuple[Any, ...]], tuple[Any, ...]]) -> list[Any]:
    """`values`, whose gradients pass through `change` together. It gets None for a value that has none."""
    count, places = len(values), [place for place, each in enumerate(values) if needs_grad(each)]
    sources = [values[place] for place in places]
    if not sources:
        return list(values)
    if any(map(levels_of, sources)):
        raise RuntimeError("vmap: a module's backward hooks cannot be used inside it")
    twins = [with_node(each, None) for each in sources]
    record_several(_Together(), twins, sources)

    def on_gradients(bundle: Any) -> None:
        gradients: list[Any] = [None] * count
        for place, each in zip(places, bundle, strict=True):
            gradients[place] = each
        # The pass changes gradients in place, and so may a hook, which may also keep them. So each side has copies.
        changed = _copies(change(_copies(gradients)))
        bundle[:] = [changed[place] for place in places]

    shared: Any = twins[0]._node
    shared.parents[0].hooks = {"module": on_gradients}
    # An alias refuses writes in place, which the history of the tensor that it shares memory with would miss.
    aliases = dict(zip(places, map(alias, twins), strict=True))
    return [aliases.get(place, each) for place, each in enumerate(values)]


def _copies(gradients: Sequence[Tensor | None]) -> tuple[Tensor | None, ...]:
    return tuple(None if each is None else each.copy() for each in gradients)


class _BackwardHooks:
    """The backward hooks of one call of a module."""

    def __init__(self, module: Any, before: list[Hook], after: list[Hook]) -> None:
        self._module, self._before, self._after = module, before, after
        self._is_needed = bool(before or after) and grad_mode.get()
        self._input_count, self._has_input_gradients = 0, False
        self._output_gradients: tuple[Any, ...] | None = None

    def watch_inputs(self, args: tuple[Any, ...]) -> tuple[Any, ...]:
        if not (self._is_needed and self._after):
            return args
        self._input_count, self._has_input_gradients = len(args), any(map(needs_grad, args))
        return tuple(_watched(args, self._at_inputs))

    def watch_outputs(self, result: Any) -> Any:
        if not self._is_needed:
            return result
        if isinstance(result, tuple):
            watched = _watched(result, self._at_outputs)
            return tuple(watched) if type(result) is tuple else type(result)(*watched)
        if not isinstance(result, Tensor) and any(map(needs_grad, tensors_in(result))):
            name, kind = type(self._module).__name__, type(result).__name__
            warn(f"{name}: backward hooks are not called, since its result is a {kind} and no tensor or tuple")
        return _watched([result], self._at_outputs)[0]

    def _at_outputs(self, gradients: tuple[Any, ...]) -> tuple[Any, ...]:
        for hook in self._before:
            gradients = _replaced(gradients, hook["function"](self._module, gradients), "backward_pre")
        if self._after:
            self._output_gradients = gradients
            if not self._has_input_gradients:
                self._at_inputs((None,) * self._input_count)
        return gradients

    def _at_inputs(self, gradients: tuple[Any, ...]) -> tuple[Any, ...]:
        of_outputs, self._output_gradients = self._output_gradients, None
        # A pass over a gradient's own graph can reach the inputs without passing the outputs.
        for hook in () if of_outputs is None else self._after:
            gradients = _replaced(gradients, hook["function"](self._module, gradients, of_outputs), "backward")
        return gradients


def _replaced(gradients: tuple[Any, ...], given: Any, kind: Kind) -> tuple[Any, ...]:
    if given is None:
        return gradients
    shapes = [None if each is None else each.shape for each in gradients]
    if not (
        isinstance(given, tuple | list)
        and len(given) == len(shapes)
        and all(new is None or (isinstance(new, Tensor) and new.shape == shapes[i]) for i, new in enumerate(given))
    ):
        raise RuntimeError(f"register_full_{kind}_hook: the hook must return None, or a tuple with the shapes {shapes}")
    return tuple(given)
