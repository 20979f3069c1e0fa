"""`wgtensor.training` from Python."""

import copy
import os
import signal

import numpy as np
import pytest

import wgtensor as wg
import wgtensor.nn.functional as F
from tests.cli.support import small_config
from tests.export.support import contents_of
from tests.training.support import TEXT, losses, write_tokens
from wgtensor import models, nn, optim, training
from wgtensor.cli import main

X = np.random.default_rng(0).normal(size=(10, 4)).astype(np.float32)
Y = X[:, :1] - 2 * X[:, 1:2]
#: The last is short, so it must count for less.
BATCHES = [(X[:4], Y[:4]), (X[4:8], Y[4:8]), (X[8:], Y[8:])]


def line():
    wg.random.seed(0)
    return nn.Linear(4, 1)


def mse(model, batch):
    return F.mse_loss(model(batch[0]), batch[1])


def trained_losses(result):
    return [each.train_loss for each in result.history]


def test_your_own_parts_train_as_a_plain_loop_does():
    def parts():
        optimizer = optim.SGD((model := line()).parameters(), lr=0.1, momentum=0.9)
        return model, optimizer, optim.lr_scheduler.StepLR(optimizer, 2, 0.5)

    (model, optimizer, schedule), expected, weights = parts(), [], []
    for _ in range(4):
        optimizer.zero_grad()
        (loss := mse(model, (X, Y))).backward()
        optimizer.step()
        schedule.step()
        expected.append(loss.item())
        weights.append(model.weight.numpy())
    (own, optimizer, schedule), seen = parts(), []
    result = training.train(
        own,
        BATCHES,
        val_data=iter(BATCHES),
        optimizer=optimizer,
        scheduler=schedule,
        loss=mse,
        callbacks=[lambda report: seen.append(own.weight.numpy())],
        accumulate=3,
        epochs=4,
        val_every=2,
    )
    np.testing.assert_allclose(trained_losses(result), expected, rtol=1e-5)
    np.testing.assert_allclose(seen, weights, atol=1e-6)
    assert [each.learning_rate for each in result.history] == [0.1, 0.1, 0.05, 0.05]
    assert result.model is own and result.steps == 4
    for loss in (result.val_loss, training.evaluate(own, BATCHES, loss=mse)):
        assert loss == pytest.approx(mse(model, (X, Y)).item(), rel=1e-5)


class SignDescent(optim.Optimizer):
    """Its state has a Python number beside a tensor."""

    def step(self):
        for parameter in self.param_groups[0]["params"]:
            state = self.state[parameter]
            state["count"], state["sum"] = state.get("count", 0) + 1, state.get("sum", 0) + parameter.grad
            with wg.no_grad():
                parameter -= self.param_groups[0]["lr"] * wg.sign(state["sum"]) / state["count"]


@pytest.mark.parametrize("has_own_optimizer", [False, True])
def test_a_callback_stops_a_run_and_it_resumes_exactly(tmp_path, has_own_optimizer):
    def run(name, **options):
        model = nn.Sequential(line(), nn.Dropout(0.25))
        optimizer = SignDescent(model.parameters(), {"lr": 0.1}) if has_own_optimizer else None
        options = {"accumulate": 2, "epochs": 3, "warmup": 4, "out": tmp_path / name, **options}
        return training.train(model, BATCHES, optimizer=optimizer, loss=mse, **options)

    whole = run("whole")
    assert run("run", callbacks=[lambda report: report.step == 3]).steps == 3
    assert trained_losses(run("run", resume=True)) == trained_losses(whole)[3:]
    assert losses(tmp_path / "run") == trained_losses(whole)
    saved = wg.load(tmp_path / "run" / "model.safetensors")
    np.testing.assert_array_equal(saved["0.weight"].numpy(), whole.model[0].weight.numpy())
    assert main(["train", "--out", str(tmp_path / "run"), "--resume"]) == 1


def test_the_best_weights_survive_a_resumption(tmp_path):
    def run(**options):
        # The weights pass what validation wants on their way to what training wants.
        model = nn.Linear(4, 1)
        nn.init.zeros_(model.weight), nn.init.zeros_(model.bias)
        options |= {"val_data": [(X, Y / 4)], "val_every": 1, "keep_best": True, "learning_rate": 0.03}
        return training.train(model, [(X, Y)], loss=mse, out=tmp_path, **options)

    first = run(steps=6)
    best = min(first.history, key=lambda each: each.val_loss)
    assert 1 < best.step == first.best_step < 6
    second = run(steps=7, resume=True)
    assert (second.best_step, second.val_loss) == (best.step, best.val_loss)
    assert second.history[0].val_loss > first.history[-1].val_loss
    saved = nn.Linear(4, 1)
    saved.load_state_dict(wg.load(tmp_path / "model.safetensors"))
    assert [mse(each, (X, Y / 4)).item() for each in (saved, second.model)] == pytest.approx([best.val_loss] * 2)


def test_failing_data_and_failing_callbacks_lose_no_step(tmp_path):
    def batches():
        yield from [BATCHES[0]] * 3
        raise OSError("the share is gone")

    with pytest.raises(OSError, match="share"):
        training.train(line(), batches(), loss=mse, steps=9, out=tmp_path)
    with pytest.raises(ZeroDivisionError):
        training.train(line(), BATCHES, loss=mse, out=tmp_path, resume=True, callbacks=[lambda report: 1 / 0])
    with pytest.warns(RuntimeWarning, match="ran out after step 6 of 9"):
        result = training.train(line(), iter([BATCHES[0]] * 6), loss=mse, out=tmp_path, resume=True)
    assert [each.step for each in result.history] == [5, 6]


def test_ctrl_c_saves_and_then_interrupts(tmp_path):
    with pytest.raises(KeyboardInterrupt):
        interrupt = [lambda report: os.kill(os.getpid(), signal.SIGINT)]
        training.train(line(), BATCHES, loss=mse, out=tmp_path, callbacks=interrupt)
    assert len(losses(tmp_path)) == 1 and (tmp_path / "model.safetensors").exists()


def test_a_loss_may_read_back_without_capture():
    seen = []

    def loss(model, batch):
        seen.append((value := mse(model, (batch["x"], batch["y"]))).item())
        return value

    assert trained_losses(training.train(line(), [{"x": X, "y": Y}], loss=loss, steps=3, capture=False)) == seen


def test_names_objects_and_the_command_are_one_trainer(tmp_path):
    model, tokens = models.GPT2(small_config(256, None)), write_tokens(tmp_path / "tokens.bin", list(TEXT.encode()))
    model.save_pretrained(tmp_path / "base")
    assert main(f"train --model {tmp_path}/base --data {tokens} -x 2 -s 0 -v 0 --out {tmp_path}/run".split()) == 0
    data = training.load_data(tokens)
    for given in ((tmp_path / "base", tokens), (copy.deepcopy(model), data), (model, data.train.shuffled(4, 16))):
        assert trained_losses(training.train(*given, steps=np.int64(2), val_every=0)) == losses(tmp_path / "run")


def test_weights_that_train_beside_lora_are_saved_with_the_whole_model(tmp_path):
    model, ids = models.GPT2(small_config(256, None)), np.arange(64).reshape(4, 16)
    models.add_lora(model, 2)
    model.ln_f.requires_grad_(True)
    training.train(model, [(ids, ids + 1)], merge=False, out=tmp_path)
    assert model.ln_f.bias.any().item() and not (tmp_path / "adapter").exists()
    np.testing.assert_array_equal(models.from_pretrained(tmp_path).ln_f.bias.numpy(), model.ln_f.bias.numpy())


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"lr": 1}, TypeError, "no setting named 'lr'"),
        ({"steps": 0}, ValueError, "steps must be a whole number, 1 or more, not 0"),
        ({"clip": True}, ValueError, "clip must be a number"),
        ({"precision": "bf16"}, ValueError, "one of f32, mixed"),
        ({"batch_size": 2}, ValueError, "batch_size would have no effect"),
        ({"lora": 2}, ValueError, "lora would have no effect"),
        ({"keep_best": True}, ValueError, "needs validation"),
        ({"loss": None}, TypeError, "Linear has no loss method"),
        ({"data": []}, ValueError, "no batches"),
        ({"data": iter(BATCHES)}, ValueError, "give steps"),
        ({"data": X}, TypeError, "an array"),
        ({"optimizer": "sgd"}, TypeError, "must be a wgtensor Optimizer"),
        ({"overwrite": False}, FileExistsError, "already holds"),
        ({"loss": lambda model, batch: model(batch[0]), "out": None}, TypeError, r"one number.*shape \(4, 1\)"),
    ],
)
def test_mistakes_are_named_and_cost_no_earlier_run(tmp_path, options, error, message):
    (tmp_path / "model.safetensors").write_text("mine")
    with pytest.raises(error, match=message):
        training.train(line(), **{"data": BATCHES, "loss": mse, "out": tmp_path, "overwrite": True, **options})
    assert contents_of(tmp_path) == {"model.safetensors": b"mine"}


def test_steps_that_need_an_argument_are_refused_before_any_training():
    model = line()
    with pytest.raises(TypeError, match=r"train: cannot use LBFGS.*closure"):
        training.train(model, BATCHES, loss=mse, optimizer=optim.LBFGS(model.parameters()))
    plateau = optim.lr_scheduler.ReduceLROnPlateau(optim.SGD(model.parameters(), lr=0.1))
    with pytest.raises(TypeError, match=r"train: cannot use ReduceLROnPlateau.*metrics"):
        training.train(model, BATCHES, loss=mse, optimizer=plateau.optimizer, scheduler=plateau)


def test_an_optimiser_over_another_model_is_refused():
    with pytest.raises(ValueError, match="not the model's"):
        training.train(line(), BATCHES, loss=mse, optimizer=optim.SGD(line().parameters(), lr=0.1))
