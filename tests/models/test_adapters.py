"""PEFT's adapter folder, both ways."""

import json

import pytest

import wgtensor as wg
from tests.models.families import (
    DECODERS,
    GPT2_SETTINGS,
    LLAMA_SETTINGS,
    assert_close,
    in_transformers,
    made_by_transformers,
    peers,
    randomize,
    tiny,
    token_ids,
)
from tests.models.test_lora import trainable
from wgtensor.models import add_lora, from_pretrained, load_adapter, save_adapter
from wgtensor.models._loading import merged_checkpoint

IDS = token_ids(2, 11)
VISION = {"hidden_size": 8, "intermediate_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}


def tuned(base, rank=4, **options):
    model = from_pretrained(base)
    add_lora(model, rank, **options)
    randomize(trainable(model).items())
    return model


@pytest.fixture
def base(tmp_path):
    tiny(LLAMA_SETTINGS).save_pretrained(tmp_path / "base")
    return tmp_path / "base"


@pytest.fixture
def adapter(base, tmp_path):
    save_adapter(tuned(base, targets=["q_proj", "up_proj"]), tmp_path / "adapter")
    return tmp_path / "adapter"


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:.*(fan_in_fan_out|missing adapter keys)")
@pytest.mark.parametrize(
    ("settings", "options"),
    [
        (GPT2_SETTINGS, {"target_modules": ["c_attn", "mlp.c_proj"], "lora_dropout": 0.1}),
        (LLAMA_SETTINGS, {"target_modules": "all-linear", "lora_alpha": 10}),
        (LLAMA_SETTINGS, {"target_modules": r".*1.*_proj", "use_rslora": True, "exclude_modules": ["k_proj"]}),
        (LLAMA_SETTINGS, {"rank_pattern": {"0.self_attn.q_proj": 2}, "alpha_pattern": {"v_proj": 3}}),
        (DECODERS["phi3"], {"target_modules": ["qkv_proj", "gate_up_proj"], "layers_to_transform": [1]}),
        (
            {"model_type": "gemma3", "text_config": DECODERS["gemma3"], "vision_config": VISION},
            {"target_modules": ["q_proj"]},
        ),
    ],
    ids=["gpt2", "all", "pattern", "ranks", "phi3", "gemma3"],
)
def test_adapters_come_from_peft_and_go_back(settings, options, tmp_path):
    (torch, _), peft = peers(), pytest.importorskip("peft")
    made_by_transformers(settings).save_pretrained(tmp_path / "base")
    config = peft.LoraConfig(r=4, init_lora_weights=False, task_type="CAUSAL_LM", **options)
    twin = peft.get_peft_model(in_transformers(str(tmp_path / "base")), config).eval()
    twin.save_pretrained(tmp_path / "theirs")
    expected = twin(torch.tensor(IDS)).logits

    model = from_pretrained(tmp_path / "theirs")
    assert_close(model(IDS), expected)
    save_adapter(model, tmp_path / "ours")
    again = peft.AutoPeftModelForCausalLM.from_pretrained(tmp_path / "ours")
    assert_close(again(torch.tensor(IDS)).logits, expected)


def test_an_adapter_replaces_the_last_and_leads_to_its_base(base, adapter, tmp_path):
    expected = tuned(base, targets=["q_proj", "up_proj"])(IDS)
    model = tuned(base, alpha=3, targets=["q_proj", "v_proj"])
    kept = model.layers[0].self_attn.q_proj.lora_a
    load_adapter(model, adapter)
    assert_close(model(IDS), expected, 0)
    assert {name.split(".")[-2] for name in trainable(model)} == {"q_proj", "up_proj"}
    assert model.layers[0].self_attn.q_proj.lora_a is kept
    # The folder of a run that did not merge.
    assert_close(from_pretrained(tmp_path)(IDS), expected, 0)

    model.save_pretrained(tmp_path / "merged")
    for name, weight in merged_checkpoint(adapter)[1].items():
        assert_close(
            wg.tensor(weight.read()), wg.load(tmp_path / "merged/model.safetensors")[model._naming.stored_name(name)], 0
        )
    with pytest.warns(UserWarning, match="trained on other weights"):
        load_adapter(from_pretrained(tmp_path / "merged"), adapter)
    base.rename(tmp_path / "moved")
    with pytest.raises(FileNotFoundError, match=r"adapter_config\.json: its base model is missing"):
        from_pretrained(adapter)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"use_dora": True}, "'use_dora' = True is not implemented"),
        ({"modules_to_save": ["lm_head"]}, "'modules_to_save'"),
        ({"bias": "all"}, "'bias'"),
        ({"init_lora_weights": "pissa"}, "'init_lora_weights'"),
        ({"peft_type": "IA3"}, "'peft_type'"),
        ({"next_years_option": {"a": 1}}, "'next_years_option'"),
        ({"r": 8}, "a rank of 8"),
        ({"lora_alpha": "16"}, "lora_alpha must be"),
        ({"target_modules": ["q_proj"]}, "leave out .*up_proj"),
        ({"target_modules": "("}, "malformed"),
    ],
    ids=str,
)
def test_options_are_refused_by_name_and_change_nothing(base, adapter, changes, message):
    path, model = adapter / "adapter_config.json", from_pretrained(base)
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))
    with pytest.raises(ValueError, match=message):
        load_adapter(model, adapter)
    assert list(trainable(model)) == list(tiny(LLAMA_SETTINGS).state_dict())


def test_what_would_be_lost_or_applied_twice_is_refused(base, adapter):
    model = from_pretrained(adapter)
    with pytest.raises(FileExistsError, match="holds an adapter"):
        model.save_pretrained(adapter)
    with pytest.raises(FileExistsError, match="holds a model"):
        save_adapter(model, base)
    model.norm.weight.requires_grad = True
    with pytest.raises(ValueError, match=r"norm\.weight trains too"):
        save_adapter(model, adapter)
    with pytest.raises(ValueError, match="no linear layer of this model"):
        load_adapter(tiny(GPT2_SETTINGS), adapter)
    tensors = wg.load(adapter / "adapter_model.safetensors")
    wg.save(
        tensors | {"base_model.model.model.embed_tokens.lora_embedding_A": wg.zeros(1)},
        adapter / "adapter_model.safetensors",
    )
    with pytest.raises(ValueError, match="lora_embedding_A"):
        from_pretrained(adapter)
