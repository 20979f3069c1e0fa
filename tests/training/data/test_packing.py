import itertools
import pickle
from pathlib import Path

import numpy as np
import pytest

from tests.training.data.styles import write_records


@pytest.fixture
def data(load):
    sizes = np.random.default_rng(0).integers(1, 40, 120)
    records = [{"prompt": f"{number}", "completion": "x" * size} for number, size in enumerate(sizes)]
    return load(write_records(Path("a.jsonl"), records), "base")


def unpacked(batches):
    """Each segment that is trained on, as its inputs and targets."""
    found = []
    for batch in batches:
        arrays = (batch.inputs, batch.targets, batch.segments, batch.positions)
        assert {(each.shape, each.dtype.name) for each in arrays} == {((3, 40), "int32")} and batch.trained
        for inputs, targets, segments, positions in zip(*arrays, strict=True):
            assert segments[0] == 0 and set(np.diff(segments)) <= {0, 1}
            for own in (segments == number for number in range(segments[-1] + 1)):
                assert positions[own].tolist() == list(range(own.sum()))
                found += [(inputs[own].tolist(), targets[own].tolist())] if (targets[own] >= 0).any() else []
    return found


def test_an_epoch_has_each_example_that_fits_once_and_whole(data):
    examples = [data.train[index] for index in range(len(data.train))]
    expected = [(ids.tolist(), [*np.where(trained, ids, -100)[1:].tolist(), -100]) for ids, trained in examples]
    expected = sorted(each for each in expected if len(each[0]) <= 40)
    count, endless = data.train.count_batches(3, 40), data.train.shuffled(3, 40)
    epochs = [unpacked(itertools.islice(endless, count)) for _ in range(2)] + [unpacked(data.train.ordered(3, 40))]
    assert all(sorted(each) == expected for each in epochs) and epochs[0] != epochs[1]
    assert sum(len(ids) for ids, _ in expected) > 0.9 * count * 3 * 40


def test_any_step_can_be_resumed_in_another_process(data):
    unbroken = list(itertools.islice(data.train.shuffled(3, 40, seed=7), 60))
    for start in (1, data.train.count_batches(3, 40), 50):
        resumed = pickle.loads(pickle.dumps(data)).train.shuffled(3, 40, 7, start)
        assert unpacked(itertools.islice(resumed, 60 - start)) == unpacked(unbroken[start:])


def test_what_is_held_out_and_left_out_is_counted(data):
    sizes = np.concatenate([data.train.sizes, data.val.sizes])
    rows = data.describe(40)
    assert rows["examples"] == "114 for training, 6 for validation" and not {*data.train.starts} & {*data.val.starts}
    assert rows["too long"].startswith(f"{(sizes > 40).sum()} of 120") and f"-t {sizes.max()} " in rows["too long"]
    with pytest.raises(ValueError, match="every example is longer than -t 3"):
        data.check_batch(1, 3)
    with pytest.raises(ValueError, match="outside the model's vocabulary of 100"):
        data.check_vocabulary(100)
