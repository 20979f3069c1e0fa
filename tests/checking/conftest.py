import re
from contextlib import ExitStack

import pytest

from wgtensor.checking import examining
from wgtensor.checking.first_use import Judge
from wgtensor.runtime.profiles import UNKNOWN
from wgtensor.stream import codegen, stream

FAULTS = {
    # As Metal skips a dispatch.
    "skipped": lambda source: re.sub(r"(fn main\([^{]*\{)", r"\1 if params.zero == 0u { return; }", source),
    "miscompiled": lambda source: source.replace("subgroupAdd(", "subgroupMax("),
    "refused": lambda source: source + "not WGSL",
}


@pytest.fixture
def new_process(tmp_path, monkeypatch):
    """Starts again as a new process would, on a small GPU. Its timings are the list `seconds`, cut to length."""
    monkeypatch.setenv("WGTENSOR_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("WGTENSOR_CHECK")
    monkeypatch.setattr(examining, "_COPIED_ELEMENTS", 1000)
    device, real = stream.device, stream.device.caps

    def start(seconds=(9, 1, 1, 1), **changes):
        monkeypatch.setattr(examining, "seconds_of", lambda works: [float(each) for each in seconds[: len(works)]])
        caps = real.changed(**{"profile": UNKNOWN, "cores": 1, "matrices": None} | changes)
        monkeypatch.setattr(device, "caps", caps)
        stack.enter_context(stream.limited(Judge(device).caps))

    with ExitStack() as stack:
        yield start


@pytest.fixture
def plant(monkeypatch):
    """Breaks the kernels whose label matches, from the next `new_process` on."""

    def planted(label, fault):
        def pipeline(name, source, *rest, **others):
            return real(name, FAULTS[fault](source) if re.search(label, name) else source, *rest, **others)

        monkeypatch.setattr(codegen, "Pipeline", pipeline)

    real = codegen.Pipeline
    return planted
