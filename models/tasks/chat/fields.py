"""JSON text as its fields: where each one stands, and the text without some of them."""

import json
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import regex

from heedmap.models.text.spans import Span, outside

Path = tuple[str | int, ...]

_STRING = r'"(?:[^"\\]++|\\.)*+"'
_TOKEN = regex.compile(rf"(?P<key>{_STRING})\s*:|{_STRING}|[\[\]{{}},]|[^\s\[\]{{}},]+")
# A string, which stays, or a comma that is left with nothing before it or after it.
_STRAY_COMMA = regex.compile(rf"({_STRING})|,(?<=[\[{{]\s*,)[\s,]*|,\s*(?=,)|,\s*?(?=(?:\n[ \t]*)?[\]}}])")


@dataclass(frozen=True)
class Field:
    """A number, string or other single value, or else the name of an object or a list."""

    path: Path
    whole: Span  # with its key and quotes. Of a name, only what is between its quotes
    value: Span | None  # between its quotes, if it has any. A name has none

    @property
    def name(self) -> str:
        return path_name(self.path)


def is_json(text: str) -> bool:
    """Whether it is an object or a list, and nothing else."""
    try:
        return text.lstrip()[:1] in "[{" and isinstance(json.loads(text), dict | list)
    except (ValueError, RecursionError):
        return False


def fields_of(text: str, start: int = 0, end: int | None = None) -> Iterator[Field]:
    """Those of valid JSON, in order. Python's parser does not say where a value stood."""
    path: list[str | int] = []
    key: Span | None = None  # that is waiting for its value
    for token in _TOKEN.finditer(text, start, end):
        if token["key"]:
            path[-1], key = json.loads(token["key"]), token.span("key")
            continue
        if token[0] in "[{":
            if key:
                yield Field(tuple(path), (key[0] + 1, key[1] - 1), None)
            path.append(0 if token[0] == "[" else "")
        elif token[0] in "]}":
            path.pop()
        elif token[0] == ",":
            path[-1] = path[-1] + 1 if isinstance(path[-1], int) else ""
        else:
            quote = token[0].startswith('"')
            yield Field(
                tuple(path), ((key or token.span())[0], token.end()), (token.start() + quote, token.end() - quote)
            )
        key = None


def without_fields(text: str, spans: Sequence[Span]) -> str:
    """It is still JSON, since a field's comma goes with it."""
    return _STRAY_COMMA.sub(r"\1", "".join(text[start:end] for start, end in outside(text, spans)))


def path_name(path: Path) -> str:
    """Such as flights[0].date"""
    return "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path).removeprefix(".")


def leaves(data: object, path: Path = ()) -> Iterator[tuple[Path, object]]:
    """Each single value in JSON data, with the way to it."""
    if isinstance(data, dict | list):
        for step, child in data.items() if isinstance(data, dict) else enumerate(data):
            yield from leaves(child, (*path, step))
    else:
        yield path, data


def replaced(data: Any, path: Path, value: object) -> Any:
    """JSON data with one value changed. Only what lies on the way to it is copied."""
    if not path:
        return value
    changed = data.copy()
    changed[path[0]] = replaced(data[path[0]], path[1:], value)
    return changed
