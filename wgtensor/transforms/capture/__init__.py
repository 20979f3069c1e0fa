"""`capture`: records a function once for each kind of call, and replays it with almost no Python."""

from wgtensor.transforms.capture.captured import capture
from wgtensor.transforms.capture.program import PortView, Trace

__all__ = ["PortView", "Trace", "capture"]
