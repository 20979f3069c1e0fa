"""Finds a model's chat templates, and runs them as transformers does: in a sandbox, since anyone may write one."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from datetime import datetime
from pathlib import Path
from typing import Any, NoReturn

import jinja2
import jinja2.ext
import jinja2.nodes
import jinja2.parser
import jinja2.sandbox

from wgtensor.models._hub import TEMPLATES, companion_folder, read_json
from wgtensor.training.data.text import read_text

SETTINGS_FILE = "tokenizer_config.json"
TEMPLATE_FILE = "chat_template.jinja"
DEFAULT = "default"
#: What `{% generation %}` puts round its body, when asked to. Unicode keeps these two for a program's own use.
ANSWER_BRACKETS = "\ufdd0", "\ufdd1"


def _read(path: Path) -> str:
    return "".join(read_text(path, "utf-8", lambda count: None))


def _in_settings(path: Path) -> dict[str, str]:
    match read_json(path).get("chat_template") if path.is_file() else None:
        case None:
            return {}
        case str(source):
            return {DEFAULT: source}
        case list(named) if all(isinstance(each, dict) and {"name", "template"} <= each.keys() for each in named):
            return {str(each["name"]): str(each["template"]) for each in named}
    raise ValueError(f"{path}: chat_template must be a string, or a list of names and templates")


def templates_in(folder: Path) -> dict[str, str]:
    """The sources of a model's templates, by name."""
    files = {path.stem: path for path in sorted((folder / TEMPLATES).glob("*.jinja"))}
    if (folder / TEMPLATE_FILE).is_file():
        files[DEFAULT] = folder / TEMPLATE_FILE
    sources = {name: _read(path) for name, path in files.items()}
    if DEFAULT in sources:
        return sources
    return (_in_settings(folder / SETTINGS_FILE) or _in_settings(folder / "chat_template.json")) | sources


def templates_named(name: str, own: Mapping[str, str]) -> dict[str, str]:
    """What --chat-template names: one of the model's `own`, a file, or a folder or hub model that has some."""
    path = Path(name).expanduser()
    if name in own:
        return {DEFAULT: own[name]}
    if path.is_file():
        found = _in_settings(path) if path.suffix == ".json" else {DEFAULT: _read(path)}
    elif path.suffix in (".jinja", ".j2", ".json", ".txt"):
        raise FileNotFoundError(f"--chat-template {name}: there is no such file")
    else:
        found = templates_in(path if path.is_dir() else companion_folder(name))
    if not found:
        raise ValueError(f"--chat-template {name}: there is no chat template here")
    return found


class _GenerationTag(jinja2.ext.Extension):
    tags = {"generation"}  # noqa: RUF012

    def parse(self, parser: jinja2.parser.Parser) -> jinja2.nodes.Node:
        line = next(parser.stream).lineno
        body = parser.parse_statements(("name:endgeneration",), drop_needle=True)
        call = self.call_method("_bracket", [jinja2.nodes.ContextReference()])
        return jinja2.nodes.CallBlock(call, [], [], body, lineno=line)

    def _bracket(self, context: Mapping[str, Any], caller: Callable[[], str]) -> str:
        return caller().join(ANSWER_BRACKETS) if context.get("brackets_answers") else caller()


def _raise_exception(message: str) -> NoReturn:
    raise jinja2.TemplateError(message)


def _to_json(
    value: object, ensure_ascii: bool = False, indent: Any = None, separators: Any = None, sort_keys: bool = False
) -> str:
    """Jinja's own filter escapes HTML and sorts keys, which no model was trained on."""
    return json.dumps(value, ensure_ascii=ensure_ascii, indent=indent, separators=separators, sort_keys=sort_keys)


class Template:
    def __init__(self, source: str, origin: str, variables: Mapping[str, str]) -> None:
        sandbox = jinja2.sandbox.ImmutableSandboxedEnvironment(
            trim_blocks=True, lstrip_blocks=True, extensions=[_GenerationTag, jinja2.ext.loopcontrols]
        )
        sandbox.filters["tojson"] = _to_json
        # One moment for every rendering, so that those of a chat can be compared.
        now = datetime.now()
        sandbox.globals |= {"raise_exception": _raise_exception, "strftime_now": lambda form: now.strftime(form)}
        try:
            self._compiled = sandbox.from_string(source, dict(variables))
        except (jinja2.TemplateSyntaxError, RecursionError, SyntaxError) as error:
            line = getattr(error, "lineno", 1)
            raise ValueError(f"{origin}: line {line} of the chat template is not valid Jinja: {error}") from None

    def render(self, messages: list[Any], tools: list[Any] | None, *, prompts: bool, brackets: bool = False) -> str:
        """With `prompts`, the text ends where the next answer would begin."""
        try:
            return self._compiled.render(
                messages=messages, tools=tools, documents=None, add_generation_prompt=prompts, brackets_answers=brackets
            )
        except Exception as error:
            # A template is a program, and may raise anything.
            raise ValueError(f"the chat template refused this chat: {error or type(error).__name__}") from None
