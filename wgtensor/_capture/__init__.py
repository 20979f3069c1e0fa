"""`capture`: records a function once for each kind of call, and replays it with almost no Python."""

from wgtensor._capture.captured import capture
from wgtensor._capture.trace import PortView, Trace

__all__ = ["PortView", "Trace", "capture"]
