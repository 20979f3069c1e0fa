"""Errors that have no NumPy counterpart. Everything else raises what NumPy would."""

import os
import re
import shlex
import sys
import warnings

import numpy as np

_PACKAGE = os.path.dirname(__file__) + os.sep


class DeviceError(RuntimeError):
    """There is no usable adapter, or the device in use was lost."""


class CompileError(ValueError):
    """A WGSL kernel did not compile."""


class CaptureError(RuntimeError):
    """A function cannot be recorded, or its recording no longer matches the program."""


class AnomalyError(FloatingPointError):
    """An op made a NaN or an infinity under `detect_anomaly`."""


def warn(message: str) -> None:
    """Warns at the line outside this package that led here."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_code.co_filename.startswith(_PACKAGE):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, stacklevel=level)


class LinAlgError(np.linalg.LinAlgError):
    """A matrix has the wrong shape, is singular or is not positive definite. NumPy's error of this name catches it."""


def missing_extra(feature: str, extra: str) -> ImportError:
    """The error for an optional dependency that is not installed."""
    return ImportError(
        f'{feature} needs the "{extra}" extra. From the wgtensor folder, run: pip install ".[{extra}]" '
        f'(or add it to the wheel or URL you installed, as in "wgtensor[{extra}] @ URL")'
    )


def shell_word(text: object) -> str:
    """For a command that a message tells the user to type. Windows knows only double quotes."""
    if sys.platform != "win32":
        return shlex.quote(str(text))
    return f'"{text}"' if re.search(r"[^\w\\/:.-]", str(text)) else str(text)


def format_bytes(count: float) -> str:
    """A size for a message, such as `147.2 MiB`."""
    for unit in ("bytes", "KiB", "MiB"):
        if count < 1024:
            return f"{count:.0f} {unit}" if unit == "bytes" else f"{count:.1f} {unit}"
        count /= 1024
    return f"{count:.2f} GiB"
