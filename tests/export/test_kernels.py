"""Chromium's WGSL compiler is the strictest that the kernels meet, so every op's are put to it."""

from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import wgtensor as wg
from tests.ops import harness
from tests.ops.records import RECORDS
from wgtensor.export import ExportError

pytestmark = pytest.mark.slow

ERRORS = """async (sources) => {
  const device = await (await navigator.gpu.requestAdapter()).requestDevice();
  const errors = [];
  for (const [code, name] of Object.entries(sources)) {
    const { messages } = await device.createShaderModule({ code }).getCompilationInfo();
    errors.push(...messages.filter((each) => each.type === "error").map((each) => `${name}: ${each.message}`));
  }
  return errors;
}"""


def kernels_of(record, folder):
    """The kernels of the op and its gradient, on a few examples."""
    sources = set()

    @settings(max_examples=2)
    @given(data=st.data())
    def collect(data):
        call = data.draw(record.calls)

        def forward_and_backward():
            if record.differentiable:
                return harness.gradients(record, call)
            return call.apply(record.function, map(wg.tensor, call.arrays()))

        # Some examples are float16.
        with suppress(ExportError):
            sources.update(path.read_text() for path in wg.export(forward_and_backward, (), folder).glob("kernels/*"))

    collect()
    return sources


def test_chromium_compiles_the_kernels_of_every_op(page, site, tmp_path):
    records = [record for record in RECORDS if record.replays]
    sources = {source: record.name for record in records for source in kernels_of(record, tmp_path)}
    assert len(sources) > len(records)
    page.goto(site)
    assert page.evaluate(ERRORS, sources) == []
