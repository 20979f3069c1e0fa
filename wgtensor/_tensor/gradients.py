"""Starts backward passes: `Tensor.backward` and `autograd.grad`."""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING, Any

from wgtensor.dtypes import check_keeps_imaginary, complex64
from wgtensor.graph.backward import Pass, accumulate
from wgtensor.graph.modes import grad_mode, switched
from wgtensor.graph.nodes import Node, Variable
from wgtensor.kernels.core import ArrayLike, as_tensor, filled
from wgtensor.ops.batching import Batched, Level, all_examples, hide_all, levels_of, show_all

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


def _seed(op: str, output: Tensor, gradient: ArrayLike | None) -> Tensor:
    if output._graph_node() is None:
        raise RuntimeError(f"{op}: this tensor does not depend on any that requires a gradient")
    if gradient is None and output.size != 1:
        raise ValueError(f"{op}: a tensor of shape {output.shape} needs a gradient argument of that shape")
    if gradient is None and output.dtype is complex64:
        raise TypeError(f"{op}: a loss must be real, not complex; take its real part or its abs, or give a gradient")
    seed = filled(output.shape, 1, output.dtype) if gradient is None else as_tensor(gradient, op)
    if seed.shape != output.shape:
        raise ValueError(f"{op}: the gradient has shape {seed.shape}, but the tensor has {output.shape}")
    if seed.dtype is complex64:
        check_keeps_imaginary(output.dtype, op)
    return seed


def _tensors(op: str, what: str, given: Any) -> list[Tensor]:
    tensors = list(given) if isinstance(given, Iterable) and not isinstance(given, Variable) else [given]
    if not tensors or not all(isinstance(each, Variable) for each in tensors):
        raise TypeError(f"{op}: {what} must be a tensor or a sequence of tensors")
    return tensors


def _inputs(op: str, given: Any) -> list[Tensor]:
    inputs = _tensors(op, "inputs", given)
    for index, each in enumerate(inputs):
        if each._graph_node() is None:
            raise RuntimeError(f"{op}: input {index} does not require a gradient")
    return inputs


def gradients(
    outputs: Sequence[Tensor],
    seeds: Sequence[Tensor],
    inputs: Sequence[Tensor],
    retain_graph: bool,
    create_graph: bool,
    levels: Sequence[Level] = (),
    calls_hooks: bool = True,
) -> list[Tensor | None]:
    """The gradient of each input, or None where it has none. The inputs are batched at all of `levels`.

    Examples do not touch each other, so one pass over all of them gives each its own gradient.
    """
    roots: list[tuple[Node, Tensor]] = []
    with switched(grad_mode, True):
        for output, seed in zip(outputs, seeds, strict=True):
            if (node := show_all(output, levels)._graph_node()) is not None:
                roots.append((node, show_all(seed, levels)))
    is_batched = any(isinstance(seed, Batched) for _, seed in roots)
    targets: list[Any] = [all_examples(each)._graph_node() for each in inputs]
    found = Pass(retain_graph, create_graph, is_batched, calls_hooks).to_targets(roots, targets)
    return [hide_all(found[node], levels) if node in found else None for node in targets]


def backward(
    x: Tensor,
    gradient: ArrayLike | None = None,
    retain_graph: bool = False,
    create_graph: bool = False,
    inputs: Tensor | Iterable[Tensor] | None = None,
) -> None:
    """Adds the gradient of this tensor to the `grad` of each leaf that it depends on, or only of `inputs`.

    With `create_graph` the gradients have history, so that they can be differentiated, and the graph is kept.

    >>> x = wg.tensor([1.0, 2.0], requires_grad=True)
    >>> (x * x).sum().backward()
    >>> x.grad.tolist()
    [2.0, 4.0]
    """
    seed, retain_graph = _seed("backward", x, gradient), retain_graph or create_graph
    if isinstance(seed, Batched):
        raise RuntimeError("vmap: backward cannot be used inside it; use func.vjp or autograd.grad")
    if inputs is None:
        node = x._graph_node()
        assert node is not None
        Pass(retain_graph, create_graph).to_leaves([(node, seed)])
        return
    wanted = list(dict.fromkeys(_inputs("backward", inputs)))
    found = gradients([x], [seed], wanted, retain_graph, create_graph)
    with switched(grad_mode, create_graph):
        for tensor, each in zip(wanted, found, strict=True):
            if each is not None:
                accumulate(tensor, each)


def grad(
    outputs: Tensor | Sequence[Tensor],
    inputs: Tensor | Iterable[Tensor],
    grad_outputs: Any = None,
    retain_graph: bool | None = None,
    create_graph: bool = False,
    allow_unused: bool = False,
) -> tuple[Any, ...]:
    """The gradient of `outputs`, weighted by `grad_outputs`, for each of `inputs`. No tensor's `grad` changes.

    Args:
        grad_outputs: A tensor for each output. An output with one element may have None.
        retain_graph: Keeps the graph for another pass. It defaults to `create_graph`.
        create_graph: Gives the gradients history, so that they can be differentiated.
        allow_unused: An input that the outputs do not depend on gets None, and not an error.

    >>> x = wg.tensor(3.0, requires_grad=True)
    >>> (slope,) = wg.autograd.grad(x**3, x, create_graph=True)
    >>> slope.item(), wg.autograd.grad(slope, x)[0].item()
    (27.0, 18.0)
    """
    op = "autograd.grad"
    results, sources = _tensors(op, "outputs", outputs), _inputs(op, inputs)
    weights = grad_outputs if isinstance(grad_outputs, list | tuple) else [grad_outputs]
    weights = [None] * len(results) if grad_outputs is None else weights
    if len(weights) != len(results):
        raise ValueError(f"{op}: there are {len(results)} outputs, but {len(weights)} grad_outputs")
    seeds = [_seed(op, *pair) for pair in zip(results, weights, strict=True)]
    levels = levels_of(sources[0])
    if any(levels_of(x) != levels for x in sources) or any(not set(levels_of(y)) <= set(levels) for y in results):
        raise RuntimeError(f"{op}: under vmap, the gradient of a tensor that the examples share needs func.grad")
    keeps = create_graph if retain_graph is None else retain_graph
    found = gradients(results, seeds, sources, keeps, create_graph, levels)
    for index, each in enumerate(found):
        if each is None and not allow_unused:
            raise RuntimeError(f"{op}: the outputs do not depend on input {index}; to get None, pass allow_unused=True")
    return tuple(found)


def clear_gradients(leaves: Iterable[Tensor], set_to_none: bool) -> None:
    """`zero_grad`. A gradient that is kept loses any history that `create_graph` gave it."""
    for leaf in leaves:
        if set_to_none:
            leaf.grad = None
        elif (gradient := leaf.grad) is not None:
            if gradient.requires_grad:
                leaf.grad = gradient = gradient.detach()
            gradient[...] = 0
