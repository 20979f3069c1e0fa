"""Batches of sequences of different lengths: padded, or packed with no padding."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from wgtensor import dtypes, layout
from wgtensor._tensor import Tensor
from wgtensor.kernels.core import ArrayLike, as_tensor
from wgtensor.ops.arrays.creation import full
from wgtensor.ops.arrays.indexing import take
from wgtensor.ops.arrays.manipulation import concat, stack

__all__ = [
    "PackedSequence",
    "pack_padded_sequence",
    "pack_sequence",
    "pad_packed_sequence",
    "pad_sequence",
    "unpack_sequence",
    "unpad_sequence",
]


class PackedSequence(NamedTuple):
    """Sequences with no padding, time step by time step, with the longest sequence first within each step.

    Attributes:
        data: The elements of every step, end to end.
        batch_sizes: A NumPy array of the number of sequences that reach each step.
        sorted_indices: For each place within a step, its sequence's place in the batch. None if they are the same.
        unsorted_indices: The inverse of that order.
    """

    data: Tensor
    batch_sizes: np.ndarray
    sorted_indices: Tensor | None = None
    unsorted_indices: Tensor | None = None

    def to(self, *args: Any, **kwargs: Any) -> PackedSequence:
        """The same sequences, with `Tensor.to` applied to `data`."""
        return self._replace(data=self.data.to(*args, **kwargs))


def _host_lengths(lengths: ArrayLike, op: str, name: str = "lengths") -> np.ndarray:
    found = np.asarray(lengths.numpy() if isinstance(lengths, Tensor) else lengths)
    if found.ndim != 1 or (found.size and found.dtype.kind not in "iu"):
        raise ValueError(f"{op}: {name} must be one axis of integers, not {found.dtype} of shape {found.shape}")
    return found.astype(np.int64)


def presence(sequence: PackedSequence, op: str) -> np.ndarray:
    """A (steps, batch) table of whether each of the sorted sequences reaches each step."""
    if not isinstance(sequence, PackedSequence):
        raise TypeError(f"{op}: needs a PackedSequence, not {type(sequence).__name__}")
    sizes = _host_lengths(sequence.batch_sizes, op, "batch_sizes")
    if not sizes.size or sizes[-1] < 1 or (np.diff(sizes) > 0).any() or (sizes.sum(),) != sequence.data.shape[:1]:
        raise ValueError(f"{op}: batch_sizes must be positive, never grow, and add up to the length of the data")
    return np.arange(sizes[0]) < sizes[:, None]


def in_batch_order(x: Tensor, sequence: PackedSequence, axis: int) -> Tensor:
    """`x`, whose `axis` counts the sorted sequences, in the order in which they were given."""
    if sequence.sorted_indices is None:
        return x
    order = sequence.unsorted_indices
    return take(x, as_tensor(sequence.sorted_indices, "PackedSequence").argsort() if order is None else order, axis)


def packed_rows(padded: Tensor, present: np.ndarray) -> Tensor:
    return take(padded.reshape(present.size, *padded.shape[2:]), np.flatnonzero(present), 0)


def padded_rows(data: Tensor, present: np.ndarray, padding_value: float = 0) -> Tensor:
    places = np.where(present, present.cumsum().reshape(present.shape) - 1, len(data))
    return take(concat([data, full((1, *data.shape[1:]), padding_value, dtype=data.dtype)]), places, 0)


def pack_padded_sequence(
    input: ArrayLike, lengths: ArrayLike, batch_first: bool = False, enforce_sorted: bool = True
) -> PackedSequence:
    """Packs a padded (steps, batch, ...) tensor. With `enforce_sorted`, the lengths must already be falling.

    The lengths decide the result's shape, so a tensor of them is read back.

    >>> packed = nn.utils.rnn.pack_padded_sequence([[1, 2, 3], [4, 0, 0]], [3, 1], batch_first=True)
    >>> packed.data.tolist(), packed.batch_sizes.tolist()
    ([1, 4, 2, 3], [2, 1, 1])
    """
    op = "pack_padded_sequence"
    x, counts = as_tensor(input, op), _host_lengths(lengths, op)
    x = x.swapaxes(0, 1) if batch_first and x.ndim > 1 else x
    if x.ndim < 2 or not counts.size or x.shape[1] != counts.size:
        raise ValueError(f"{op}: needs a batch of sequences with a length for each, not {counts.size} for {x.shape}")
    if counts.min() < 1 or counts.max() > len(x):
        raise ValueError(f"{op}: lengths must be from 1 to {len(x)}, but run from {counts.min()} to {counts.max()}")
    if enforce_sorted and (np.diff(counts) > 0).any():
        raise ValueError(f"{op}: lengths must be sorted with the longest first; or pass enforce_sorted=False")
    order = np.argsort(-counts, kind="stable")
    steps, places = np.nonzero(np.arange(counts.max())[:, None] < counts[order])
    data = take(x.reshape(len(x) * counts.size, *x.shape[2:]), steps * counts.size + order[places], 0)
    orders = () if enforce_sorted else (as_tensor(order, op), as_tensor(np.argsort(order), op))
    return PackedSequence(data, np.bincount(steps), *orders)


def pad_packed_sequence(
    sequence: PackedSequence, batch_first: bool = False, padding_value: float = 0.0, total_length: int | None = None
) -> tuple[Tensor, Tensor]:
    """The padded (steps, batch, ...) tensor and the lengths, in the order in which the sequences were given."""
    op = "pad_packed_sequence"
    present = presence(sequence, op)
    if total_length is not None:
        if layout.as_integer(total_length, op, "total_length") < len(present):
            raise ValueError(f"{op}: total_length is {total_length}, but the longest sequence has {len(present)} steps")
        present = np.pad(present, ((0, total_length - len(present)), (0, 0)))
    padded = in_batch_order(padded_rows(sequence.data, present, padding_value), sequence, 1)
    lengths = in_batch_order(as_tensor(present.sum(0), op), sequence, 0)
    return padded.swapaxes(0, 1) if batch_first else padded, lengths


def pad_sequence(
    sequences: Iterable[ArrayLike], batch_first: bool = False, padding_value: float = 0.0, padding_side: str = "right"
) -> Tensor:
    """Stacks sequences as (steps, batch, ...), padded to the longest.

    >>> nn.utils.rnn.pad_sequence([[1, 2], [3]], batch_first=True).tolist()
    [[1, 2], [3, 0]]
    """
    op = "pad_sequence"
    if padding_side not in ("left", "right"):
        raise ValueError(f'{op}: padding_side must be "left" or "right", not {padding_side!r}')
    given = list(sequences)
    # Arrays are padded where they are, and go to the device together.
    on_device = any(isinstance(each, Tensor) for each in given)
    items: list[Any] = [as_tensor(each, op) if on_device else dtypes.host_array(each, None, op) for each in given]
    if not items or any(not each.ndim or each.shape[1:] != items[0].shape[1:] for each in items):
        raise ValueError(f"{op}: needs sequences that differ only in length, not {[each.shape for each in items]}")
    longest, dtype = max(map(len, items)), next((each.dtype for each in items if each.size), items[0].dtype)
    fill, join, pile = (full, concat, stack) if on_device else (np.full, np.concatenate, np.stack)
    rows = []
    for each in items:
        parts = [
            each.astype(dtype, copy=False),
            fill((longest - len(each), *each.shape[1:]), padding_value, dtype=dtype),
        ]
        rows.append(join(parts if padding_side == "right" else parts[::-1]))
    return as_tensor(pile(rows, axis=0 if batch_first else 1), op)


def unpad_sequence(padded_sequences: ArrayLike, lengths: ArrayLike, batch_first: bool = False) -> list[Tensor]:
    """A view of each sequence of a padded batch, without its padding."""
    op = "unpad_sequence"
    x, counts = as_tensor(padded_sequences, op), _host_lengths(lengths, op)
    x = x if batch_first or x.ndim < 2 else x.swapaxes(0, 1)
    if x.ndim < 2 or len(x) != counts.size or ((counts < 0) | (counts > x.shape[1])).any():
        raise ValueError(f"{op}: the lengths {counts.tolist()} do not fit a batch of sequences of shape {x.shape}")
    return [x[place, :count] for place, count in enumerate(counts.tolist())]


def pack_sequence(sequences: Iterable[ArrayLike], enforce_sorted: bool = True) -> PackedSequence:
    """Packs a list of sequences, as `pad_sequence` and then `pack_padded_sequence` do."""
    given = list(sequences)
    return pack_padded_sequence(pad_sequence(given), [len(each) for each in given], enforce_sorted=enforce_sorted)


def unpack_sequence(packed_sequences: PackedSequence) -> list[Tensor]:
    """The sequences that were packed, in their first order. It reads their lengths back."""
    return unpad_sequence(*pad_packed_sequence(packed_sequences))
