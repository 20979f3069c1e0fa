import errno
import json
import os
import pickle
import struct

import numpy as np
import pytest
import safetensors.numpy

import wgtensor as wg
from wgtensor._serialization import TensorFile


@pytest.fixture
def path(tmp_path):
    return tmp_path / "wéights.safetensors"


def raw_file(header, body):
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + body


def test_round_trip_keeps_order_types_and_values(path):
    arrays = {
        "mask": np.array([True, False, True]),
        "half": np.array([1.5, -2, np.inf], "f2"),
        "empty": np.zeros((0, 3), "f4"),
        "scalar": np.array(-7, "i4"),
        "größe": np.array([2**32 - 1], "u4"),
        "matrix": np.arange(6, dtype="f4").reshape(2, 3).T,
    }
    tensors = {name: wg.tensor(array.T).T for name, array in arrays.items()}
    wg.save(tensors, path, {"note": "ü"})
    loaded, theirs = wg.load(path), safetensors.numpy.load_file(path)
    assert list(loaded) == list(arrays)
    for name, array in arrays.items():
        np.testing.assert_array_equal(loaded[name].numpy(), array, strict=True)
        np.testing.assert_array_equal(theirs[name], array, strict=True)
    assert TensorFile(path).metadata == {"note": "ü"}


def test_host_arrays_keep_their_type_in_the_file_and_narrow_on_load(path):
    wg.save({"double": np.array([0.1], ">f8"), "long": np.array([5], "i8")}, path)
    assert TensorFile(path).array("double").tolist() == [0.1]
    assert [each.dtype for each in wg.load(path).values()] == [wg.float32, wg.int32]
    wg.save({"long": np.array([2**40])}, path)
    with pytest.raises(OverflowError, match=r"ights\.safetensors: 'long'"):
        wg.load(path)


def test_bfloat16_becomes_float32(path):
    path.write_bytes(raw_file({"x": {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}}, b"\xc0\x3f\x00\xc0"))
    np.testing.assert_array_equal(wg.load(path)["x"].numpy(), np.array([1.5, -2], "f4"), strict=True)


def entry(shape, end, dtype="F32"):
    return {"x": {"dtype": dtype, "shape": shape, "data_offsets": [0, end]}}


BAD_FILES = {
    "empty": (b"", "is empty"),
    "stub": (b"abc", "truncated"),
    "cut body": (raw_file(entry([4], 16), bytes(15)), "truncated"),
    "cut header": (raw_file(entry([4], 16), bytes(16))[:20], "truncated"),
    "huge claim": (raw_file(entry([2**40], 2**42), bytes(16)), "truncated"),
    "wrong shape": (raw_file(entry([5], 16), bytes(16)), "not a valid"),
    "extra bytes": (raw_file(entry([4], 16), bytes(17)), "not a valid"),
    "odd header": (raw_file({"x": 3}, b""), "not a valid"),
    "pickle": (pickle.dumps({"x": [1.0] * 9}), "pickle"),
    "float8": (raw_file(entry([4], 4, "F8_E4M3"), bytes(4)), "F8_E4M3"),
    "newer": (raw_file({"__metadata__": {"wgtensor_format": "2"}}, b""), "format version '2'"),
}


@pytest.mark.parametrize(("contents", "cause"), BAD_FILES.values(), ids=BAD_FILES)
def test_bad_files_are_refused_with_name_and_cause(path, contents, cause):
    path.write_bytes(contents)
    with pytest.raises(ValueError, match=rf"ights\.safetensors: .*{cause}"):
        wg.load(path)


def test_missing_files_and_folders_are_named(path):
    with pytest.raises(FileNotFoundError, match="ights"):
        wg.load(path)
    with pytest.raises(FileNotFoundError, match="inner'"):
        wg.save({}, path / "inner")
    with pytest.raises(IsADirectoryError):
        wg.save({}, path.parent)


@pytest.mark.parametrize(
    ("tensors", "metadata"),
    [([1], None), ({1: np.ones(1)}, None), ({"x": "text"}, None), ({"x": np.ones(1, "M8[s]")}, None), ({}, {"a": 1})],
)
def test_bad_arguments_write_nothing(path, tensors, metadata):
    with pytest.raises(TypeError, match="save: "):
        wg.save(tensors, path, metadata)
    assert not list(path.parent.iterdir())


def test_a_full_disk_leaves_the_old_file(path, monkeypatch):
    def full(descriptor):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    wg.save({"x": wg.tensor([1.0])}, path)
    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(OSError, match=r"No space.*ights"):
        wg.save({"x": wg.tensor([2.0])}, path)
    assert wg.load(path)["x"].tolist() == [1.0]
    assert list(path.parent.iterdir()) == [path]
