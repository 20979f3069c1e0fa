"""Views, writes, drops and flushes in any order give what NumPy gives."""

import contextlib

import numpy as np
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, precondition, rule, run_state_machine_as_test

import wgtensor as wg
from tests.ops.programs import COPIES, WRITES, views
from tests.support import tight_limits
from wgtensor.stream import stream

# The last is larger than one binding under `tight_limits`.
SHAPES = st.sampled_from([(3, 3), (2, 3, 4), (7,), (), (0, 2), (36, 36)])


class Arrays(RuleBasedStateMachine):
    """Only some rules read back, so that long chains of work are queued, fused and planned together."""

    def __init__(self):
        super().__init__()
        self.pairs = []

    def pick(self, data):
        return self.pairs[-1 - data.draw(st.integers(0, len(self.pairs) - 1))]

    @initialize(shape=SHAPES)
    def start(self, shape):
        self.upload(shape)

    @rule(shape=SHAPES)
    def upload(self, shape):
        array = np.asarray(np.random.default_rng(len(self.pairs)).integers(-9, 9, shape), "f4")
        self.pairs.append((array, wg.tensor(array)))

    @rule(data=st.data())
    def with_layout(self, data):
        array, tensor = self.pick(data)
        _, step = data.draw(views(array.shape))
        # NumPy's flip of a zero-dimensional array is a scalar.
        if isinstance(result := step(np, array), np.ndarray):
            self.pairs.append((result, step(wg, tensor)))

    @rule(data=st.data(), name=st.sampled_from(sorted(COPIES)))
    def compute(self, data, name):
        (a, x), (b, y) = self.pick(data), self.pick(data)
        self.pairs.append((COPIES[name](np, a, b), COPIES[name](wg, x, y)))

    @rule(data=st.data(), names=st.lists(st.sampled_from(sorted(WRITES)), min_size=1, max_size=3))
    def write(self, data, names):
        for name in names:
            (a, x), (b, y) = self.pick(data), self.pick(data)
            if a.flags.writeable:
                # NumPy's own handling of overlap is not under test.
                WRITES[name](np, a, b.copy())
                WRITES[name](wg, x, y)
            else:
                with pytest.raises(ValueError, match="read-only"):
                    WRITES[name](wg, x, y)

    @precondition(lambda self: len(self.pairs) > 1)
    @rule(data=st.data())
    def drop(self, data):
        del self.pairs[data.draw(st.integers(0, len(self.pairs) - 1))]

    @rule(action=st.sampled_from([stream.flush, wg.synchronize, wg.empty_cache]))
    def flush(self, action):
        action()

    @rule(data=st.data())
    def read(self, data):
        array, tensor = self.pick(data)
        np.testing.assert_array_equal(tensor.numpy(), array, strict=True)

    def teardown(self):
        for array, tensor in self.pairs:
            np.testing.assert_array_equal(tensor.numpy(), array, strict=True)


@pytest.mark.parametrize("limits", [contextlib.nullcontext, tight_limits])
def test_any_sequence_matches_numpy(limits):
    with limits():
        run_state_machine_as_test(
            Arrays, settings=settings(max_examples=2 * settings.default.max_examples, stateful_step_count=30)
        )
