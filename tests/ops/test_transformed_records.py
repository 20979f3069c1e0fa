"""Runs every op's record under second derivatives, `jvp` and `vmap`."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tests.ops import derivatives
from tests.ops.test_records import each_record, share

pytestmark = pytest.mark.slow


@each_record(lambda record: record.differentiable)
@share(0.4)
@given(data=st.data())
def test_second_derivatives_and_jvp(record, data):
    call = data.draw(record.calls)
    derivatives.check_jvp(record, call)
    derivatives.check_second_derivatives(record, call)


@each_record(lambda record: record.replays)
@share(0.4)
@given(data=st.data())
def test_vmap(record, data):
    call = data.draw(record.calls)
    if count := len(call.arrays()):
        shared = data.draw(st.sets(st.integers(0, count - 1), max_size=count - 1))
        derivatives.check_vmap(record, call, [place not in shared for place in range(count)])
