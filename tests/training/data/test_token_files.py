import numpy as np
import pytest

from tests.training.support import write_tokens
from wgtensor.training.data import DataOptions, find_data
from wgtensor.training.data.token_files import Shard


def test_each_format_is_read_through_a_memory_map(tmp_path):
    np.array([7, 65535, 9], "<u2").tofile(tmp_path / "nano.bin")
    write_tokens(tmp_path / "narrow.bin", [7, 65535, 9])
    write_tokens(tmp_path / "wide.bin", [7, 128000, 9], magic=20240801, version=7, dtype="<u4")
    for name, middle in (("nano", 65535), ("narrow", 65535), ("wide", 128000)):
        shard = Shard.open(tmp_path / f"{name}.bin")
        assert isinstance(shard.map(), np.memmap)
        assert shard.map().tolist() == [7, middle, 9]
        assert shard.scan()[0] == middle


@pytest.mark.parametrize(
    ("header", "size", "cause"),
    [
        ({}, 1100, "truncated: the header claims 100 tokens"),
        ({}, 40, "truncated: 40 bytes"),
        ({}, 0, "empty"),
        ({"count": 2**31 - 1}, None, "truncated: the header claims 2147483647"),
        ({"count": 99}, None, "wrong size"),
        ({"count": -1}, None, "wrong size"),
        ({"count": 0}, 1024, "empty"),
        ({"version": 2}, None, "version 2"),
        ({"magic": 12345}, None, "magic number is 12345"),
        ({"magic": 20240326}, None, "llm.c model file"),
        ({"magic": 1}, 7, "cannot be 16-bit"),
    ],
)
def test_a_bad_file_is_refused_by_name(tmp_path, header, size, cause):
    path = write_tokens(tmp_path / "bad.bin", range(100), **header)
    path.write_bytes(path.read_bytes()[:size])
    with pytest.raises(ValueError, match=f"bad.bin: .*{cause}"):
        Shard.open(path)


@pytest.mark.parametrize(
    ("flags", "train", "val"),
    [
        ({"data": ["."]}, [100, 200], [50]),
        ({"data": ["web_*.bin"]}, [100, 200], [50]),
        ({"data": ["web_train_0.bin"]}, [100], [50]),
        ({"data": ["web_train_1.bin"]}, [180], [20]),
        ({"data": ["web_train_1.bin"], "val_tokens": ["web_val_0.bin"]}, [200], [50]),
        ({"train_tokens": ["*train*"]}, [100, 200], []),
    ],
)
def test_which_tokens_validate(tmp_path, monkeypatch, flags, train, val):
    monkeypatch.chdir(tmp_path)
    for name, count in (("train_0", 100), ("train_1", 200), ("val_0", 50)):
        write_tokens(tmp_path / f"web_{name}.bin", range(count))
    data = find_data(DataOptions(**flags)).prepare(None, tmp_path)
    shards = [each.shards if each else [] for each in (data.train, data.val)]
    assert [[len(shard.map()) for shard in each] for each in shards] == [train, val]
    assert shards[0][-1].map()[-1] in (99, 199)


@pytest.mark.parametrize("dtype", ["<u2", "<u4", "<i8"])
@pytest.mark.parametrize("vocabulary", [3, 256, 50257, 262144])
def test_a_file_with_no_header_is_read_at_its_own_width(tmp_path, dtype, vocabulary):
    tokens = np.random.default_rng(0).integers(vocabulary, size=1000).astype(dtype)
    tokens.tofile(tmp_path / "bare.bin")
    assert Shard.open(tmp_path / "bare.bin").map().tolist() == tokens.tolist()
