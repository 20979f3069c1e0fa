"""Passes tensors through the host in buckets: one is combined while the next comes down and the last goes up."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from functools import cache
from itertools import islice

import numpy as np

from wgtensor import dtypes
from wgtensor._tensor import Tensor
from wgtensor.kernels.core import converted, filled, overwrite
from wgtensor.kernels.tensor_lists import is_whole, rescale
from wgtensor.runtime.transfers import CHUNK_BYTES, CHUNKS_IN_FLIGHT, Gather, Span, split_into_chunks, total_bytes
from wgtensor.stream import Storage, stream

#: Starts to change a bucket of float32 words in place.
Combine = Callable[[np.ndarray], Future[None]]


def average(tensors: Sequence[Tensor], start_sum: Combine, ranks: int) -> None:
    """Replaces each float tensor with its mean over the ranks."""
    with stream.lock, _as_words(tensors) as words:
        # Dividing first keeps a mean that is finite from overflowing as a sum.
        rescale(words, filled((), 1 / ranks, dtypes.float32))
        _pass_through_host(words, start_sum, downloads=True, uploads=True)


def broadcast(tensors: Sequence[Tensor], start_broadcast: Combine, is_source: bool) -> None:
    with stream.lock, _as_words(tensors) as words:
        _pass_through_host(words, start_broadcast, downloads=is_source, uploads=not is_source)


@contextmanager
def _as_words(tensors: Sequence[Tensor]) -> Iterator[list[Tensor]]:
    """Tensors of whole words that each fill a buffer of their own. Any that are copies are written back."""
    words: dict[Storage, Tensor] = {}
    copies = []
    for tensor in tensors:
        if tensor._storage.is_packed:
            # It cannot be written, so every rank keeps the one that it loaded.
            continue
        is_half = dtypes.is_half(tensor.dtype)
        if is_half or not is_whole(tensor) or tensor._storage in words:
            copy = converted(tensor, dtypes.float32 if is_half else None)
            copies.append((tensor, copy))
            words[copy._storage] = copy
        else:
            words[tensor._storage] = tensor
    yield list(words.values())
    for tensor, copy in copies:
        overwrite(tensor, copy)


@cache
def _host_buckets() -> np.ndarray:
    return np.empty((CHUNKS_IN_FLIGHT, CHUNK_BYTES), np.uint8)


def _pass_through_host(tensors: list[Tensor], combine: Combine, *, downloads: bool, uploads: bool) -> None:
    stream.flush()
    transfers = stream.device.transfers
    buffers = [(stream.settled(each._storage).buffer, dtypes.device_bytes(each.size, each.dtype)) for each in tensors]
    buckets = split_into_chunks([Span(buffer, 0, size) for buffer, size in buffers if buffer is not None])
    upcoming = (Gather(transfers, spans) for spans in buckets if downloads)
    arriving = deque(islice(upcoming, CHUNKS_IN_FLIGHT))
    combining: deque[tuple[Future[None], list[Span], np.ndarray]] = deque()

    def finish_oldest() -> None:
        done, spans, data = combining.popleft()
        done.result()
        if uploads:
            transfers.upload_chunk(spans, data)

    for number, spans in enumerate(buckets):
        if len(combining) == CHUNKS_IN_FLIGHT:
            finish_oldest()
        data = _host_buckets()[number % CHUNKS_IN_FLIGHT, : total_bytes(spans)]
        if downloads:
            arriving.popleft().finish(data)
        combining.append((combine(data.view(np.float32)), spans, data))
        arriving.extend(islice(upcoming, 1))
    while combining:
        finish_oldest()
    if uploads:
        for tensor in tensors:
            tensor._storage.version += 1
