"""Queued instructions, their fusion into kernels, the buffer plan, and recordings of all that."""

from wgtensor.stream import replays
from wgtensor.stream.instructions import Expression, Fault, Kernel, expression, kernel
from wgtensor.stream.queue import stream
from wgtensor.stream.values import Storage, View

__all__ = ["Expression", "Fault", "Kernel", "Storage", "View", "expression", "kernel", "replays", "stream"]
