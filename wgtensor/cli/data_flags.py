"""The flags that say how to read data. They set no defaults, so that --resume can tell which were given."""

from __future__ import annotations

from wgtensor.cli.arguments import Flags, name
from wgtensor.training.data.options import LAYOUTS


def add_text_flags(flags: Flags) -> None:
    add = flags.add_argument
    add("--encoding", metavar="NAME", help="of the text, such as cp1252 (default: UTF-8, -16 or -32)")
    add("--text-field", metavar="NAME", help="the field or column that holds plain text (default: text)")
    add("--skip-bad-records", action="store_true", help="leave out records that cannot be used, and count them")
    letters = "keep a special token that plain text spells, such as <|endoftext|>, as letters"
    add("--special-tokens-as-text", action="store_true", help=letters)


def add_template_flag(flags: Flags) -> None:
    text = "a Jinja file, or a folder or hub model that has a template (default: the model's own)"
    flags.add_argument("--chat-template", type=name, metavar="NAME", help=text)


def add_data_flags(flags: Flags) -> None:
    add_text_flags(flags)
    add_template_flag(flags)
    flags.add_argument("--layout", choices=LAYOUTS, help="the fields to read, where records have those of several")
    flags.add_argument("--train-on-everything", action="store_true", help="count the prompts too, not only the answers")
