import pytest

import wgtensor as wg
from tests.models.families import GPT2_SETTINGS, LLAMA_SETTINGS, assert_close, each_family, randomize, tiny, token_ids
from wgtensor import nn, optim
from wgtensor.models import LoRALinear, add_lora, from_pretrained, merge_lora
from wgtensor.stream import stream

IDS, TARGETS = token_ids(2, 11), token_ids(2, 11, seed=1)


def trainable(model):
    return {name: parameter for name, parameter in model.named_parameters() if parameter.requires_grad}


@each_family
def test_training_starts_from_the_base_model_and_moves_only_the_updates(settings):
    model, base = tiny(settings), tiny(settings)
    add_lora(model, 4)
    assert {name.rpartition(".")[2] for name in trainable(model)} == {"lora_a", "lora_b"}
    assert_close(model(IDS), base(IDS), 1e-5)
    optimizer, losses = optim.AdamW(model.parameters(), lr=1e-2), []
    for _ in range(5):
        optimizer.zero_grad()
        losses.append(model.loss(IDS, TARGETS))
        losses[-1].backward()
        optimizer.step()
    assert losses[-1].item() < losses[0].item() - 0.1
    for name, parameter in base.named_parameters():
        assert model.get_parameter(name).grad is None
        assert_close(model.get_parameter(name), parameter, 0)


@each_family
@pytest.mark.parametrize("recompute", [False, True])
def test_merging_and_saving_keep_the_function_and_explain_the_gradients(settings, recompute, tmp_path):
    model = tiny(settings)
    names, before = list(model.state_dict()), model.generate(IDS, 5).tolist()
    model.gradient_checkpointing = recompute
    add_lora(model, 4, alpha=8)
    randomize(trainable(model).items())
    logits, text = model(IDS).detach(), model.generate(IDS, 5).tolist()
    assert text != before
    model.loss(IDS, TARGETS).backward()

    model.save_pretrained(tmp_path)
    merged = from_pretrained(tmp_path)
    assert_close(merged(IDS), logits)
    merged.loss(IDS, TARGETS).backward()
    for name, layer in model.named_modules():
        if isinstance(layer, LoRALinear):
            whole = merged.get_submodule(name).weight.grad
            assert_close(layer.lora_a.grad, 2 * layer.lora_b.T @ whole)
            assert_close(layer.lora_b.grad, 2 * whole @ layer.lora_a.T)

    merge_lora(model)
    assert list(trainable(model)) == names
    assert_close(model(IDS), logits)
    assert model.generate(IDS, 5).tolist() == text


@pytest.mark.parametrize("rank", [8, pytest.param(3, marks=pytest.mark.slow)])
def test_mixed_precision_runs_a_layer_and_its_update_as_one_op(rank):
    if not stream.caps.f16:
        pytest.skip("the adapter has no float16")
    wg.random.seed(0)
    model = nn.Sequential(nn.Linear(40, 72))
    add_lora(model, rank, alpha=2 * rank)
    randomize(trainable(model).items())
    x = wg.random.normal(size=(2, 35, 40)).requires_grad_()
    inputs = [x, *trainable(model).values()]

    def results(create_graph):
        out = model(x)
        gradients = wg.autograd.grad(wg.sin(out.astype(wg.float32) / 4).sum(), inputs, create_graph=create_graph)
        return [out, *(wg.autograd.grad((gradients[0] ** 2).sum(), inputs) if create_graph else gradients)]

    for create_graph in (False, True)[: 1 + (rank == 3)]:
        with wg.autocast(), wg.profile() as report:
            found = results(create_graph)
        for actual, expected in zip(found, results(create_graph), strict=True):
            assert_close(actual, expected, 5e-3)
    riders = sum(each.calls for each in report.kernels if each.name.startswith("low_rank"))
    assert riders == (2 if stream.caps.matrices and stream.caps.matrices.operand == "f16" and rank % 8 == 0 else 0)


def test_merging_leaves_alone_whatever_shares_a_weight():
    model = nn.Sequential(nn.Embedding(67, 32), nn.Linear(32, 67, bias=False))
    model[1].weight = model[0].weight
    add_lora(model, 4)
    randomize(trainable(model).items())
    expected = model(IDS).detach()
    merge_lora(model)
    assert_close(model(IDS), expected)


def test_dropout_acts_only_while_training():
    model = tiny(LLAMA_SETTINGS)
    add_lora(model, 4, dropout=0.5)
    randomize(trainable(model).items())
    noisy, text = model(IDS).numpy(), model.generate(IDS, 3).tolist()
    assert abs(noisy - model.eval()(IDS).numpy()).max() > 0.1
    assert model.generate(IDS, 3).tolist() == text


def test_frozen_layers_keep_no_activations():
    def held_by_graph(model):
        wg.synchronize()
        before = wg.memory_stats()["allocated_bytes"]
        loss = model.loss(token_ids(8, 24), token_ids(8, 24))
        loss.item()
        return wg.memory_stats()["allocated_bytes"] - before

    model = tiny(LLAMA_SETTINGS)
    full = held_by_graph(model)
    add_lora(model, 1, targets=["q_proj"])
    assert held_by_graph(model) < 0.85 * full


def test_refusals_leave_the_model_as_it_was():
    model = tiny(GPT2_SETTINGS)
    for arguments, message in [
        ({"rank": 0}, "rank must be a positive integer"),
        ({"rank": 2, "alpha": -1}, "alpha"),
        ({"rank": 2, "targets": ["q_proj"]}, "linear layers are .*c_attn"),
    ]:
        with pytest.raises(ValueError, match=message):
            add_lora(model, **arguments)
    with pytest.raises(ValueError, match="no LoRA layers"):
        merge_lora(model)
    assert list(trainable(model)) == list(model.state_dict())
    add_lora(model, 2)
    with pytest.raises(ValueError, match="already has"):
        add_lora(model, 2)
