"""The tensors that a function sees under `vmap`."""

from __future__ import annotations

from typing import Any, NoReturn

from wgtensor._tensor.tensor import Tensor
from wgtensor.graph.nodes import Node
from wgtensor.ops.batching import Batched, Unbatchable, innermost


class BatchedTensor(Tensor, Batched):
    """One example of a batch. Ops take it as any other tensor, but it has no values of its own to read."""

    __slots__ = ("_examples", "_levels")

    @property
    def _storage(self) -> NoReturn:  # type: ignore[override]
        innermost((self,))
        raise Unbatchable(
            "vmap: a batched tensor stands for many examples, so its values cannot be read (by item, numpy or a "
            "test of its truth) or used in Python control flow; use where, or return the tensor"
        )

    def _graph_node(self) -> Node | None:
        return self._examples._graph_node()

    def _refuse(self, *args: Any, **kwargs: Any) -> NoReturn:
        raise RuntimeError("vmap: backward, hooks and requires_grad_ cannot be used inside it; use func.grad")

    backward = register_hook = retain_grad = _refuse
    requires_grad = property(Tensor.requires_grad.fget, _refuse)  # type: ignore[attr-defined]

    def __repr__(self) -> str:
        return f"batched(shape={self.shape}, examples={self._examples!r})"

    __str__ = __repr__

    def __format__(self, spec: str) -> str:
        return super().__format__(spec) if spec else repr(self)
