"""Helpers for the tests of capture."""

from unittest import mock

from wgtensor.transforms.capture.captured import Captured


def counting_recordings():
    """Its `call_count` is the number of calls that were recorded, audits aside."""
    return mock.patch.object(Captured, "_record", autospec=True, side_effect=Captured._record)
