"""Whole matrices of derivatives, from one batched pass over a basis."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any

from wgtensor.dtypes import complex64, not_for_complex
from wgtensor.graph.nodes import Variable
from wgtensor.graph.trees import map_leaves, tensors_in, with_leaves
from wgtensor.kernels import generator
from wgtensor.ops.arrays.creation import eye
from wgtensor.ops.arrays.manipulation import moveaxis, split
from wgtensor.transforms.differentiation import ARRAYS, ArgNums, Linearized, float_tensors, for_argnums, partly_applied
from wgtensor.transforms.vectorization import vmap

if TYPE_CHECKING:
    from wgtensor._tensor import Tensor


def _ends(tensors: Sequence[Tensor]) -> list[int]:
    return list(itertools.accumulate(each.size for each in tensors))


def _basis(tensors: Sequence[Tensor]) -> list[Tensor]:
    """An identity matrix over the elements of all the tensors, with its columns dealt out in their shapes."""
    ends = _ends(tensors)
    pairs = zip(tensors, ends, strict=True)
    return [eye(ends[-1], x.size, x.size - end, x.dtype).reshape(ends[-1], *x.shape) for x, end in pairs]


def _check_real(op: str, run: Linearized) -> Linearized:
    """One complex number cannot hold the four derivatives between two complex ones."""
    if any(each.dtype is complex64 for each in (*run.inputs, *run.outputs)):
        raise not_for_complex(op)
    return run


def jacrev(
    func: Callable[..., Any], argnums: ArgNums = 0, *, has_aux: bool = False, chunk_size: int | None = None
) -> Callable[..., Any]:
    """A function that gives the Jacobian of `func`, with the axes of a result and then those of an argument.

    It is nested as the results are, and within that as the arguments at `argnums`. The work grows with the size
    of the results. `chunk_size` bounds how many rows are found at once.

    >>> wg.func.jacrev(lambda x: x * x)(wg.tensor([1.0, 2.0])).tolist()
    [[2.0, 0.0], [0.0, 4.0]]
    """

    @functools.wraps(func, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        run = _check_real(
            "jacrev", Linearized("jacrev", *partly_applied("jacrev", func, argnums, args, kwargs), has_aux)
        )
        rows = vmap(run.pull_back, randomness="same", chunk_size=chunk_size)(_basis(run.outputs))
        blocks = zip(*(split(each, _ends(run.outputs)[:-1]) for each in rows), strict=True)
        nested = (
            for_argnums(argnums, run.primals, [each.reshape(out.shape + each.shape[1:]) for each in block])
            for out, block in zip(run.outputs, blocks, strict=True)
        )
        found = with_leaves(run.result, nested, ARRAYS)
        return (found, run.aux) if has_aux else found

    return jacobian


def jacfwd(
    func: Callable[..., Any], argnums: ArgNums = 0, has_aux: bool = False, *, randomness: str = "error"
) -> Callable[..., Any]:
    """As `jacrev`, but the work grows with the size of the arguments. `randomness` is as for `vmap`."""

    @functools.wraps(func, updated=())
    def jacobian(*args: Any, **kwargs: Any) -> Any:
        function, primals = partly_applied("jacfwd", func, argnums, args, kwargs)
        inputs = float_tensors("jacfwd", "the arguments to differentiate", primals)
        runs: list[Linearized] = []

        def run() -> Linearized:
            runs.append(
                _check_real("jacfwd", Linearized("jacfwd", function, with_leaves(primals, inputs, ARRAYS), has_aux))
            )
            return runs[0].transposed()

        def own_run(tangents: list[Tensor]) -> tuple[list[Tensor], list[Tensor]]:
            return run().pull_back(tangents), tensors_in(runs[0].aux)

        if randomness in ("error", "same"):
            # All columns share one run, in which nothing is batched.
            draws = generator.state()._storage.version
            columns, aux = vmap(run().pull_back, randomness="same")(_basis(inputs)), runs[0].aux
            if randomness == "error" and generator.state()._storage.version != draws:
                raise RuntimeError('jacfwd: the function draws random numbers; give randomness="different" or "same"')
        else:
            columns, extras = vmap(own_run, randomness=randomness)(_basis(inputs))
            rest = iter(extras)
            aux = map_leaves(lambda leaf: next(rest)[0] if isinstance(leaf, Variable) else leaf, runs[0].aux)

        def by_argument(each: Tensor) -> Any:
            blocks = zip(split(moveaxis(each, 0, -1), _ends(inputs)[:-1], -1), inputs, strict=True)
            return for_argnums(argnums, primals, [block.reshape(each.shape[1:] + x.shape) for block, x in blocks])

        found = with_leaves(runs[0].result, map(by_argument, columns), ARRAYS)
        return (found, aux) if has_aux else found

    return jacobian


def hessian(func: Callable[..., Any], argnums: ArgNums = 0) -> Callable[..., Any]:
    """A function that gives the second derivatives of `func`: the Jacobian of its Jacobian.

    >>> wg.func.hessian(lambda x: x[0] * x[1])(wg.ones(2)).tolist()
    [[0.0, 1.0], [1.0, 0.0]]
    """
    return jacrev(jacrev(func, argnums), argnums)
