"""`capture`: records a function once for each kind of call, and replays it with almost no Python."""

from wgtensor._capture.arguments import split_arguments
from wgtensor._capture.captured import Captured, capture
from wgtensor._capture.trace import PortView, Trace

__all__ = ["Captured", "PortView", "Trace", "capture", "split_arguments"]
