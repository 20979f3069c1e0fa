"""Random views and writes, each written once for both NumPy and wgtensor: `step(xp, x, ...)`."""

import operator

import numpy as np
from hypothesis import strategies as st
from hypothesis.extra import numpy as hnp


def _reshaped(xp, x):
    """NumPy and wgtensor must agree on when this is a view."""
    return xp.reshape(x, x.shape[::-1])


def slices(shape):
    """Basic indices that give a view, also where every axis has an integer."""
    keys = hnp.basic_indices(shape, allow_ellipsis=False, allow_newaxis=len(shape) < 3)
    return keys.map(lambda key: (*key, ...) if isinstance(key, tuple) else (key, ...))


def views(shape):
    """A strategy of (name, step) that look at an array of this shape."""
    options = {
        "transposed": lambda xp, x: x.T,
        "flipped": lambda xp, x: xp.flip(x),
        "reshaped": _reshaped,
        "flat": lambda xp, x: x.reshape(-1) if x.size else x,
        "squeezed": lambda xp, x: xp.squeeze(x),
        "broadcast": lambda xp, x: xp.broadcast_to(x, (2, *x.shape) if x.ndim < 3 else x.shape),
    }
    if shape:
        options["half"] = lambda xp, x: xp.array_split(x, 2, axis=-1)[1]
    sliced = slices(shape).map(lambda key: (f"x[{key}]", lambda xp, x: x[key]))
    return sliced | st.sampled_from(sorted(options.items()))


def fitted(xp, source, target):
    """`source` if it broadcasts to the target, and otherwise something made of it that does."""
    try:
        if np.broadcast_shapes(source.shape, target.shape) == target.shape:
            return source
    except ValueError:
        pass
    if source.size >= target.size:
        return source.reshape(source.size)[: target.size].reshape(target.shape)
    return source.reshape(source.size)[:1].reshape(()) if source.size else 1.0


WRITES = {
    "assign": lambda xp, x, y: operator.setitem(x, ..., fitted(xp, y, x)),
    "add": lambda xp, x, y: operator.iadd(x, fitted(xp, y, x)),
    "subtract_mirror": lambda xp, x, y: operator.isub(x, xp.flip(x)),
    "halve": lambda xp, x, y: operator.imul(x, 0.5),
    "fill": lambda xp, x, y: x.fill(0.75),
    "assign_odd": lambda xp, x, y: operator.setitem(x, (..., slice(1, None, 2)) if x.ndim else ..., 0.25),
}

#: These give new arrays. NumPy would keep the order of the input's axes in memory, and wgtensor does not.
COPIES = {
    "copy": lambda xp, x, y: x.copy(),
    "sum": lambda xp, x, y: xp.asarray(x + fitted(xp, y, x)).copy(),
    "concat": lambda xp, x, y: xp.concat([x, x], axis=None)[::2].copy(),
}
