import re

import pytest

from wgtensor.checking import trials
from wgtensor.cli import main
from wgtensor.full_check import known_answers, report
from wgtensor.stream import stream


def test_a_planted_kernel_fails_the_check_and_is_avoided_afterwards(new_process, plant, monkeypatch, capsys):
    families, cases = known_answers.families(), trials.product_cases
    monkeypatch.setattr(
        known_answers, "families", lambda: {name: families[name][:1] for name in ("products", "scans and sorting")}
    )
    monkeypatch.setattr(trials, "product_cases", lambda dtype: cases(dtype)[:1])
    monkeypatch.setattr(report, "TRIALS", {"product_tiles": trials.TRIALS["product_tiles"]})
    monkeypatch.setattr(report, "rates", list)
    new_process()
    assert main(["check"]) == 0 and "All checks passed" in capsys.readouterr().out

    plant("tiled.*64x64|cumsum|cumulative", "skipped")
    new_process()
    assert main(["check"]) == 1
    said = capsys.readouterr().out
    assert re.search(r"matrix products +FAILED: tiled 64 64 [\d ]+gave wrong answers; in use", said)
    assert re.search(r"products +ok\n +scans and sorting +FAILED: cumsum gave wrong answers", said)
    assert "2 of the checks failed" in said

    new_process()
    with pytest.warns(RuntimeWarning, match="wrong answers"):
        assert stream.caps.allows("product_tiles")


@pytest.mark.slow
def test_this_adapter_passes_the_whole_check(monkeypatch, tmp_path, capsys):
    monkeypatch.setenv("WGTENSOR_CACHE_DIR", str(tmp_path))
    with stream.limited():
        status = main(["check"])
    said = capsys.readouterr().out
    assert status == 0, said
    assert all(word in said for word in ("driver:", "optimiser", "GFLOP/s", "GB/s", "tokens/s"))
