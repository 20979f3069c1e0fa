"""Module hooks: beside PyTorch's, under capture, and through copies."""

import copy
import pickle

import numpy as np
import pytest

import wgtensor as wg
from tests.nn.peer import assert_close, normal, torch
from wgtensor import nn
from wgtensor.models import from_config


def mixer(library):
    class Mixer(library.nn.Module):
        def forward(self, a, factor, b, shift=0.0):
            if factor is None:
                raise KeyError("no factor")
            return a * b * factor + shift, "text", a + a

    return Mixer()


def plain(value):
    if isinstance(value, tuple | list):
        return [plain(each) for each in value]
    return value.tolist() if hasattr(value, "tolist") else value


def story(library, needs_grad):
    """All that hooks of every kind see and do, in order."""
    module, log = mixer(library), []

    def hook(name, change=lambda *seen: None):
        def call(owner, *seen):
            log.append((name, owner is module, plain(seen)))
            return change(*seen)

        return call

    def scaled(gradients, *_):
        return tuple(None if each is None else each * 2 for each in gradients)

    module.register_forward_pre_hook(hook("args", lambda args: (args[0] + 1, *args[1:])))
    module.register_forward_pre_hook(hook("kwargs", lambda a, k: (a, k | {"shift": shift})), with_kwargs=True)
    module.register_forward_pre_hook(hook("first"), prepend=True)
    module.register_forward_hook(hook("result", lambda args, out: (out[0] * 3, *out[1:])))
    module.register_forward_hook(hook("always"), prepend=True, always_call=True)
    module.register_forward_hook(hook("removed")).remove()
    module.register_full_backward_pre_hook(hook("grad_output", scaled))
    module.register_full_backward_hook(hook("grad_input", scaled))
    module.register_full_backward_hook(hook("first grad_input"), prepend=True)
    a, b = (library.tensor(each, requires_grad=needs_grad) for each in ([1.0, 2.0], [3.0, 5.0]))
    shift = library.tensor([1.0, 1.0], requires_grad=True)
    first, _, second = module(a, 2, b)
    (first + second + a).sum().backward()
    with pytest.raises(KeyError):
        module(a, None, b)
    without_kwargs = [(name, same, [each for each in seen if not isinstance(each, dict)]) for name, same, seen in log]
    return without_kwargs, plain([a.grad, b.grad, shift.grad])


@pytest.mark.filterwarnings("ignore:Full backward hook")
@pytest.mark.parametrize("needs_grad", [True, False])
def test_hooks_see_and_do_what_pytorchs_do(needs_grad):
    assert story(wg, needs_grad) == story(torch, needs_grad)


def test_a_backward_hook_may_keep_its_gradients_and_serves_second_derivatives():
    results = []
    for library in (wg, torch):
        layer, kept = library.nn.Tanh(), []
        layer.register_full_backward_hook(lambda _, ins, outs, kept=kept: kept.extend([*ins, *outs]) or (ins[0] * 2,))
        x = library.tensor(normal(3), requires_grad=True)
        (slope,) = library.autograd.grad((layer(x) ** 2).sum(), x, create_graph=True)
        (slope.sum() + x[0]).backward()
        results.append([x.grad, *kept])
    for ours, theirs in zip(*results, strict=True):
        assert_close(ours, theirs)


def test_misuse_of_backward_hooks_is_refused():
    layer, x = nn.Identity(), wg.tensor([1.0, 2.0], requires_grad=True)
    layer.register_full_backward_hook(lambda _, ins, outs: (ins[0][:1],))
    with pytest.raises(RuntimeError, match="register_full_backward_hook"):
        layer(x).sum().backward()
    with pytest.raises(RuntimeError, match="in place"):
        layer(x * 2)[0] = 1
    with pytest.raises(RuntimeError, match="vmap: a module's backward hooks"):
        wg.func.vmap(layer)(x)
    with pytest.raises(TypeError, match="callable"):
        layer.register_forward_hook(None)


def doubled(module, args, result):
    return result * 2


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda each: pickle.loads(pickle.dumps(each))])
def test_a_copy_has_hooks_and_handles_of_its_own(duplicate):
    layer, x = nn.Identity(), wg.tensor(1.0)
    layer.handle = layer.register_forward_hook(doubled)
    twin = duplicate(layer)
    assert twin(x).item() == 2
    twin.handle.remove()
    assert (twin(x).item(), layer(x).item()) == (1, 2)


def test_capture_follows_hooks_as_they_come_and_go():
    model, x, settings = nn.Sequential(nn.Identity()), wg.tensor(1.0, requires_grad=True), {"factor": 3.0}

    @wg.capture
    def step():
        out = model(x * 1)
        return out.detach(), wg.autograd.grad(out, x)[0]

    def expect(*values):
        assert [plain(step()) for _ in range(4)] == [list(values)] * 4
        assert step.is_replaying, step.why_not_replaying

    expect(1, 1)
    forward = model[0].register_forward_hook(doubled)
    expect(2, 2)
    with model.register_full_backward_hook(lambda _, ins, outs: (ins[0] * settings["factor"],)):
        expect(2, 6)
        settings["factor"] = 5.0
        expect(2, 10)
    forward.remove()
    expect(1, 1)
    for register in (model[0].register_forward_pre_hook, model[0].register_full_backward_pre_hook):
        seen = []
        with register(lambda _, values, seen=seen: seen.append(values[0].detach())):
            for _ in range(5):
                step()
        assert plain(seen) == [1] * 5 and not step.is_replaying


@pytest.mark.slow
def test_a_language_model_calls_the_hooks_of_layers_that_it_would_fuse():
    sizes = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2}
    model, called = from_config({"model_type": "llama", "vocab_size": 50, "tie_word_embeddings": False, **sizes}), []
    linear = [each for each in model.modules() if isinstance(each, nn.Linear)]
    expected = model.loss([[1, 2, 3]], [[2, 3, 4]]).item()
    for layer in linear:
        layer.register_forward_hook(lambda layer, *_: called.append(layer))
    assert model.loss([[1, 2, 3]], [[2, 3, 4]]).item() == pytest.approx(expected, rel=1e-5)
    assert len(called) == 8 and set(called) == set(linear)
    logits = []
    model.lm_head.register_forward_hook(lambda *seen: logits.append(seen[2].numpy()))
    assert np.asarray(model.generate([[1, 2]], 3))[0, 2:].tolist() == [each.argmax() for each in logits[:3]]
