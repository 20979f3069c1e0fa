import cProfile
import re
import sys
import threading

import numpy as np
import pytest

import wgtensor as wg


def here(offset=0):
    return re.escape(f"{__file__}:{sys._getframe(1).f_lineno + offset} ")


def test_the_first_bad_op_raises_at_its_call_and_names_the_line():
    x = wg.tensor([1.0, -1.0])
    with wg.detect_anomaly():
        with pytest.raises(wg.AnomalyError, match="^log made a NaN from finite inputs, at " + here(1)):
            wg.log(x * 2)
        with pytest.raises(wg.AnomalyError, match=r"^exp made an infinity .*\(wg.exp\(x \* 100\)\)"):
            wg.exp(x * 100)
    assert sys.getprofile() is None
    assert np.isnan(wg.log(x).numpy()[1])


@pytest.mark.parametrize("call", [lambda function, x: function(x), wg.checkpoint])
def test_a_bad_gradient_names_the_line_of_the_forward_op(call):
    x = wg.tensor([0.0, 4.0], requires_grad=True)
    with wg.detect_anomaly():
        loss, line = call(lambda each: wg.sqrt(each), x).sum(), here()
        with pytest.raises(wg.AnomalyError, match=f"^the backward of sqrt made an infinity .* {line}"):
            loss.backward()


def test_an_op_made_of_others_is_named_whole():
    with wg.detect_anomaly(), pytest.raises(wg.AnomalyError, match=r"^var made an infinity"):
        wg.var(wg.tensor([3e30, -3e30]))


def test_an_op_in_place_is_judged_by_what_it_overwrote():
    x = wg.tensor([1e30])
    with wg.detect_anomaly(), pytest.raises(wg.AnomalyError, match=r"^multiply made an infinity"):
        x *= x


def test_deliberate_infinities_are_no_fault_but_a_nan_made_of_them_is():
    x = wg.tensor([1.0, 2.0], requires_grad=True)
    earlier = wg.tensor([0.0, -np.inf])
    with wg.detect_anomaly():
        earlier[wg.tensor([0])] = 1.0
        mask = wg.full((2,), -np.inf)
        mask[0] = 0.0
        wg.exp(wg.where(x > 1.5, -np.inf, x) + mask + earlier).sum().backward()
        assert np.isnan((wg.tensor([np.nan]) + 1).item())
        with pytest.raises(wg.AnomalyError, match=r"^multiply made a NaN from inputs with infinities"):
            mask * 0
    np.testing.assert_allclose(x.grad.numpy(), [np.exp(2), 0], rtol=1e-5)


def test_a_function_with_a_bad_backward_is_named():
    class Broken(wg.Function):
        forward = staticmethod(lambda ctx, x: x + 1)
        backward = staticmethod(lambda ctx, gradient: gradient / 0)

    with wg.detect_anomaly(), pytest.raises(wg.AnomalyError, match="^the backward of Broken .*" + here(1)):
        Broken.apply(wg.tensor(1.0, requires_grad=True)).backward()


def test_a_recorded_function_is_checked_too():
    step = wg.capture(lambda x: 1 / x)
    step(wg.ones(1))
    with wg.detect_anomaly(), pytest.raises(wg.AnomalyError, match=r"^divide"):
        step(wg.zeros(1))
    with pytest.raises(wg.CaptureError, match="around the captured function"):
        wg.capture(lambda: wg.detect_anomaly().__enter__())()


def test_other_threads_and_profilers_are_left_alone():
    results = []
    thread = threading.Thread(target=lambda: results.append((wg.ones(1) / 0).item()))
    with cProfile.Profile() as profile, wg.detect_anomaly():
        thread.start()
        thread.join()
        wg.ones(1) + 1
        here()
    assert results == [np.inf]
    assert here.__code__ in [entry.code for entry in profile.getstats()]
