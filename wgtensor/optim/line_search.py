"""A search along a line for a step that meets the strong Wolfe conditions.

It is Algorithms 3.5 and 3.6 of Nocedal and Wright's "Numerical Optimization". The safeguards have PyTorch's
constants, so that both try the same steps.
"""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, NamedTuple

_SUFFICIENT_DECREASE = 1e-4
_SUFFICIENT_FLATTENING = 0.9


class Point(NamedTuple):
    """The loss and its slope at a distance `step` along the line."""

    step: float
    loss: float
    slope: float
    #: What else the caller learnt there.
    found: Any


def strong_wolfe(probe: Callable[[float], Point], start: Point, step: float, resolution: float, retries: int) -> Point:
    """Tries `step`, and at most `retries` others. Steps closer than `resolution` count as one.

    If none is acceptable, it gives the best that it has, which may be `start`. A loss of NaN counts as too high.
    """

    def is_too_high(point: Point) -> bool:
        return not point.loss <= start.loss + _SUFFICIENT_DECREASE * point.step * start.slope

    def is_flat(point: Point) -> bool:
        return abs(point.slope) <= -_SUFFICIENT_FLATTENING * start.slope

    # First it goes further and further, until a minimum lies between the last two points.
    previous, latest = start, probe(step)
    for used in range(retries):
        if is_too_high(latest) or (used > 1 and latest.loss >= previous.loss):
            break
        if is_flat(latest):
            return latest
        if latest.slope >= 0:
            break
        nearest = latest.step + 0.01 * (latest.step - previous.step)
        previous, latest = latest, probe(_cubic_minimum(previous, latest, nearest, 10 * latest.step))
    else:
        return _by_loss(start, latest)[0]

    best, other = _by_loss(previous, latest)
    was_near_an_end = False
    for _ in range(retries - used):
        left, right = sorted((best.step, other.step))
        if right - left < resolution or left == right:
            break
        step, margin = _cubic_minimum(best, other, left, right), 0.1 * (right - left)
        is_near_an_end = min(step - left, right - step) < margin
        # Such a step hardly narrows the interval, so the second in a row is moved inwards.
        if is_near_an_end and (was_near_an_end or step in (left, right)):
            step, is_near_an_end = min(max(step, left + margin), right - margin), False
        latest, was_near_an_end = probe(step), is_near_an_end
        if is_too_high(latest) or latest.loss >= best.loss:
            best, other = _by_loss(best, latest)
        elif is_flat(latest):
            return latest
        else:
            best, other = latest, best if latest.slope * (other.step - best.step) >= 0 else other
    return best


def _by_loss(first: Point, second: Point) -> tuple[Point, Point]:
    return (second, first) if second.loss < first.loss else (first, second)


def _cubic_minimum(a: Point, b: Point, lowest: float, highest: float) -> float:
    """The minimum, within bounds, of the cubic through two points. If there is none, the middle of the bounds."""
    try:
        width = b.step - a.step
        bend = a.slope + b.slope - 3 * (b.loss - a.loss) / width
        root = math.copysign(math.sqrt(bend * bend - a.slope * b.slope), width)
        step = b.step - width * (b.slope + root - bend) / (b.slope - a.slope + 2 * root)
    except (ValueError, ZeroDivisionError):
        step = math.nan
    return (lowest + highest) / 2 if math.isnan(step) else min(max(step, lowest), highest)
