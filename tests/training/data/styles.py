"""Small tokenizers with chat templates that have the habits of well-known families."""

import json
from dataclasses import dataclass

import pytest

from tests.training.support import TEXT


@dataclass(frozen=True)
class Style:
    template: str
    #: The start token comes first, if `starts`, and the end token next.
    special: tuple
    starts: bool = True
    sentencepiece: bool = False
    ordinary: tuple = ()
    takes_spaces: tuple = ()


CHATML = (
    "{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' + m.content + '<|im_end|>\n' }}{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"
)
# It trims, dates its system turn, quotes arguments given as a string, and ends a call with another token.
_LLAMA = """\
{% macro head(role) %}{{ '<|start_header_id|>' + role + '<|end_header_id|>\n\n' }}{% endmacro %}
{{ bos_token + head('system') + 'Year: ' + strftime_now('%Y') + '\n' -}}
{% for tool in tools or [] %}{{ tool | tojson(indent=2) }}{% endfor %}
{% if messages[0].role == 'system' %}{{ messages[0].content | trim }}{% endif %}<|eot_id|>
{%- for m in messages %}
  {% if m.role == 'system' %}{% continue %}{% endif %}
  {% if 'tool_calls' in m %}
    {% set f = m.tool_calls[0].function %}
    {{- head('assistant') + {'name': f.name, 'parameters': f.arguments} | tojson + '<|eom_id|>' -}}
  {% elif m.role == 'tool' %}{{ head('ipython') + m.content | tojson + '<|eot_id|>' -}}
  {% else %}{{ head(m.role) + m.content | trim + '<|eot_id|>' }}{% endif %}
{% endfor %}
{% if add_generation_prompt %}{{ head('assistant') }}{% endif %}"""
# It drops the reasoning of answers before the last question, and gives the last answer an empty one.
_QWEN = """\
{% set asked = namespace(at=0) %}
{% for m in messages %}{% if m.role == 'user' %}{% set asked.at = loop.index %}{% endif %}{% endfor %}
{% if tools %}{{ '<|im_start|>system\n' + tools | tojson + '<|im_end|>\n' }}{% endif %}
{% for m in messages %}
  {% if m.role == 'tool' %}{{ '<|im_start|>user\n<tool_response>\n' + m.content + '\n</tool_response>' -}}
  {% elif m.role != 'assistant' %}{{ '<|im_start|>' + m.role + '\n' + m.content -}}
  {% else %}
    {% set thought, _, said = m.content.rpartition('</think>') %}
    {% set thought = (m.reasoning_content or thought.replace('<think>', '')).strip() %}
    {{- '<|im_start|>assistant\n' -}}
    {% if loop.index > asked.at and (loop.last or thought) %}{{ '<think>\n' + thought + '\n</think>\n\n' }}{% endif %}
    {{- said.lstrip('\n') -}}
    {% for call in m.tool_calls or [] %}
      {% set given = call.function.arguments %}
      {{- '<tool_call>' + call.function.name + (given if given is string else given | tojson) + '</tool_call>' -}}
    {% endfor %}
  {% endif %}
  {{- '<|im_end|>\n' -}}
{% endfor %}
{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"""
# It folds the system turn into the first question, renames the assistant, and ends turns with no end-of-text token.
_GEMMA = """\
{{ bos_token -}}
{% set has_system = messages[0].role == 'system' %}
{% for m in messages[1 if has_system else 0:] %}
  {% if m.role != ['user', 'assistant'][loop.index0 % 2] %}{{ raise_exception('Roles must take turns') }}{% endif %}
  {{- '<start_of_turn>' + ('user' if m.role == 'user' else 'model') + '\n' -}}
  {{ (messages[0].content + '\n\n' if has_system and loop.first else '') + m.content | trim + '<end_of_turn>\n' -}}
{% endfor %}
{% if add_generation_prompt %}{{ '<start_of_turn>model\n' }}{% endif %}"""
# It moves the system turn and the tools to the last question, and has no header for answers.
_MISTRAL = """\
{{ bos_token -}}
{% set last = messages | selectattr('role', 'eq', 'user') | list | last %}
{% for m in messages if m.role != 'system' %}
  {% if m.role == 'user' %}
    {{- '[TOOLS] ' + tools | tojson + '[/TOOLS]' if tools and m == last else '' -}}
    {% set system = messages[0].content + '\n\n' if messages[0].role == 'system' and m == last else '' %}
    {{- '[INST] ' + system + m.content + '[/INST]' -}}
  {% elif m.role == 'tool' %}{{ '[RESULTS] ' + m.content + '[/RESULTS]' -}}
  {% elif m.tool_calls %}{{ '[CALLS] ' + m.tool_calls[0].function | tojson + eos_token -}}
  {% else %}{{ ' ' + m.content | trim + eos_token }}{% endif %}
{% endfor %}"""
# It builds its tokens from parts, and ends a finished chat with one more.
_PHI = """\
{% for m in messages %}{{ '<|' + m.role + '|>\n' + m.content + '<|end|>\n' }}{% endfor %}
{{ '<|assistant|>\n' if add_generation_prompt else eos_token }}"""
_TAGGED = """\
{% for m in messages %}{{ '<|im_start|>' + m.role + '\n' -}}
{% if m.role == 'assistant' %}{% generation %}{{ m.content }}{% endgeneration %}{% else %}{{ m.content }}{% endif %}
{{ '<|im_end|>\n' }}{% endfor %}
{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"""
# Its turn markers are not called special, and its prompt opens a thought that finished answers lack.
_REASONER = """\
{% for m in messages %}
{{ {'system': m.content, 'user': '<User>' + m.content, 'assistant': '<Bot>' + m.content + eos_token}[m.role] -}}
{% endfor %}
{% if add_generation_prompt %}{{ '<Bot><think>\n' }}{% endif %}"""

_CHATML_TOKENS = ("<|im_end|>", "<|im_start|>", "<|endoftext|>")
_PHI_TOKENS = ("<|system|>", "<|user|>", "<|assistant|>", "<|end|>")
_MISTRAL_TOKENS = ("[INST]", "[/INST]", "[TOOLS]", "[/TOOLS]", "[CALLS]", "[RESULTS]", "[/RESULTS]")
STYLES = {
    "chatml": Style(CHATML, _CHATML_TOKENS, starts=False),
    "llama": Style(_LLAMA, ("<|begin|>", "<|eot_id|>", "<|eom_id|>", "<|start_header_id|>", "<|end_header_id|>")),
    "qwen": Style(_QWEN, _CHATML_TOKENS, starts=False, ordinary=("<think>", "</think>", "<tool_call>", "</tool_call>")),
    "gemma": Style(_GEMMA, ("<bos>", "<eos>", "<start_of_turn>", "<end_of_turn>"), sentencepiece=True),
    "mistral": Style(_MISTRAL, ("<s>", "</s>", *_MISTRAL_TOKENS), sentencepiece=True),
    "mistral in letters": Style(_MISTRAL, ("<s>", "</s>"), sentencepiece=True),
    "phi": Style(_PHI, ("<|endoftext|>", *_PHI_TOKENS), starts=False, sentencepiece=True, takes_spaces=_PHI_TOKENS),
    "tagged": Style(_TAGGED, _CHATML_TOKENS, starts=False),
    "reasoner": Style(_REASONER, ("<end>",), starts=False, ordinary=("<User>", "<Bot>", "<think>")),
    "base": Style("", ("<s>", "</s>", "<|im_start|>", "<|im_end|>")),
}


def write_tokenizer(folder, name):
    """Saves the tokenizer of `STYLES[name]` with its template, and returns it."""
    tokenizers, style = pytest.importorskip("tokenizers"), STYLES[name]
    native, parts = tokenizers.Tokenizer(tokenizers.models.BPE()), tokenizers.pre_tokenizers
    if style.sentencepiece:
        native.pre_tokenizer = parts.Metaspace(prepend_scheme="first")
        native.decoder = tokenizers.decoders.Metaspace(prepend_scheme="first")
        alphabet = ["\n", *map(chr, range(33, 127))]
    else:
        native.pre_tokenizer, native.decoder = parts.ByteLevel(add_prefix_space=False), tokenizers.decoders.ByteLevel()
        alphabet = parts.ByteLevel.alphabet()
    trainer = tokenizers.trainers.BpeTrainer(vocab_size=280, initial_alphabet=alphabet, show_progress=False)
    native.train_from_iterator([TEXT], trainer)
    added = [tokenizers.AddedToken(each, rstrip=each in style.takes_spaces, normalized=False) for each in style.special]
    native.add_special_tokens(added)
    native.add_tokens(list(style.ordinary))
    settings = dict(zip(["bos_token"] * style.starts + ["eos_token"], style.special, strict=False))
    if style.starts:
        start = (style.special[0], native.token_to_id(style.special[0]))
        native.post_processor = tokenizers.processors.TemplateProcessing(f"{start[0]} $A", special_tokens=[start])
    folder.mkdir(parents=True, exist_ok=True)
    native.save(str(folder / "tokenizer.json"))
    settings |= {"tokenizer_class": "PreTrainedTokenizerFast", "chat_template": style.template or None}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings))
    return native


def chat(*turns):
    """Messages from turns such as "user: Hi"."""
    return [
        dict(zip(("role", "content"), each.split(": ", 1), strict=True)) if isinstance(each, str) else each
        for each in turns
    ]


def write_records(path, records):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("".join(json.dumps(each) + "\n" for each in records))
    return path
