"""A tokenizer whose chat template takes messages of plain text, even if the model was made to read pictures too.

Such a model's template may be its processor's alone, and may want each message as a list of parts. Given a string,
many of these write nothing and raise no error.
"""

import json
from copy import copy
from pathlib import Path
from typing import Any

import transformers

from heedmap.models.data.files.source import read_json

_MARKER = "Zq7marker"
# For each role, a shortest conversation in which it speaks.
_TURNS = {
    "user": ["user"],
    "system": ["system", "user"],
    "assistant": ["user", "assistant", "user"],
    "tool": ["user", "assistant", "tool"],
}
# Jinja that goes before a template, and hands it each text as one part, but for the roles that take strings.
_AS_PARTS = (
    "{%- set as_parts = namespace(messages=[]) -%}{%- for one in messages -%}"
    "{%- if one.content is string and one.role not in ROLES -%}"
    "{%- set one = dict(one, content=[dict(type='text', text=one.content)]) -%}{%- endif -%}"
    "{%- set as_parts.messages = as_parts.messages + [one] -%}"
    "{%- endfor -%}{%- set messages = as_parts.messages %}"
)


def text_tokenizer(reader: Any, template: str | dict[str, str] | None = None) -> Any:
    """From a tokenizer or a processor, which is left as it is. `template` takes the place of its own."""
    tokenizer = reader.tokenizer if isinstance(reader, transformers.ProcessorMixin) else reader
    own = getattr(tokenizer, "chat_template", None)
    template = template or getattr(reader, "chat_template", None) or own
    if isinstance(template, dict):
        template = {name: _for_text(tokenizer, one) for name, one in template.items()}
    elif template:
        template = _for_text(tokenizer, template)
    if template != own:
        tokenizer = copy(tokenizer)
        tokenizer.chat_template = template
    return tokenizer


def processor_template(folder: Path) -> str | dict[str, str] | None:
    """Where only a processor would look. Making one would need the libraries for pictures and sound."""
    if (folder / "chat_template.jinja").is_file():  # it overrules these files, and the tokenizer has read it
        return None
    files = [file for name in ("processor_config.json", "chat_template.json") if (file := folder / name).is_file()]
    return next(filter(None, (read_json(file).get("chat_template") for file in files)), None)


def _for_text(tokenizer: Any, template: str) -> str:
    def in_parts(but_for: list[str]) -> str:
        return _AS_PARTS.replace("ROLES", json.dumps(but_for)) + template

    def shows(role: str, trial: str) -> bool:
        messages = [{"role": turn, "content": _MARKER if turn == role else "Hello"} for turn in _TURNS[role]]
        try:
            return _MARKER in tokenizer.apply_chat_template(messages, chat_template=trial, tokenize=False)
        except Exception:  # a template raises what it likes
            return False

    if not any(not shows(role, template) and shows(role, in_parts([])) for role in _TURNS):
        return template
    return in_parts([role for role in _TURNS if shows(role, in_parts([role]))])
