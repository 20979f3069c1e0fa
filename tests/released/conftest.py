import shutil
from pathlib import Path

import pytest

FIXTURES = Path(__file__).parent / "fixtures"


@pytest.fixture
def released(tmp_path, monkeypatch):
    """A copy of the fixtures, as the current folder."""
    shutil.copytree(FIXTURES, tmp_path, dirs_exist_ok=True)
    for record in tmp_path.glob("runs/*/run.json"):
        record.write_text(record.read_text().replace("$FIXTURES", tmp_path.as_posix()))
    monkeypatch.chdir(tmp_path)
    return tmp_path
