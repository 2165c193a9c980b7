"""Lists and objects inside a record, and the dotted names that reach into them.

    input.query                 a field of an object
    responses.0.response        a field of a list's first item
    retrieval.docs.text         that field of each of its items

A table's cell may hold them as text.
"""

import ast
import re
from collections import deque
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.source import parse_json

_STRING = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")""", re.DOTALL)
_ARRAY_WRAPPING = re.compile(r"array\(|,\s*(shape=\(0,\),\s*)?dtype=\w+\)|(?<=\])\)")
_DEEPEST_OFFERED = 6


def parsed(text: str) -> Any:
    """JSON, or a value as Python and NumPy print it. None if it is neither."""
    with suppress(InputError):
        return parse_json(text)
    pieces = _STRING.split(text)
    # NumPy puts no comma between items, and Python would join two strings into one.
    pieces[::2] = [re.sub(r"\}\s+\{", "},{", _ARRAY_WRAPPING.sub("", piece)) for piece in pieces[::2]]
    pieces[2:-1:2] = [piece if piece.strip() else "," for piece in pieces[2:-1:2]]
    with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return ast.literal_eval("".join(pieces))
    return None


def as_data(value: Any) -> Any:
    """The list or the object that a text spells, or that an array holds. Any other value is itself."""
    if isinstance(value, str) and value.lstrip().startswith(("[", "{")):
        return data if isinstance(data := parsed(value.strip()), list | dict) else value
    return unpadded(value.tolist()) if getattr(value, "dtype", None) == "object" and value.ndim == 1 else value


def unpadded(value: Any) -> Any:
    """Parquet gives each object every field that any of the column's objects has, as a null. Here it has its own."""
    if isinstance(value, dict):
        return {name: unpadded(field) for name, field in value.items() if field is not None}
    value = value.tolist() if hasattr(value, "tolist") else value
    return list(map(unpadded, value)) if isinstance(value, list) else value


def field_of(value: Any, name: str) -> Any:
    """What a dotted name reaches, or None. A key that has dots of its own comes first."""
    value = as_data(value)
    if isinstance(value, Mapping):
        if name in value:
            return value[name]
        key = max((key for key in value if name.startswith(f"{key}.")), key=lambda key: len(str(key)), default=None)
        return None if key is None else field_of(value[key], name.removeprefix(f"{key}."))
    if not isinstance(value, list | tuple):
        return None
    first, _, rest = name.partition(".")
    if re.fullmatch(r"-?[0-9]{1,9}", first):
        item = value[int(first)] if -len(value) <= int(first) < len(value) else None
        return field_of(item, rest) if rest else item
    found = [field_of(item, name) for item in value]
    if found and all(field is None for field in found):
        return None
    return [one for field in found for one in (field if isinstance(field, list) else [field])]


def nested_names(record: Mapping[str, Any]) -> Iterator[str]:
    """Of the plain values and the conversations inside its columns, the shallowest first."""
    waiting = deque((name, as_data(value), 0) for name, value in record.items())
    while waiting:
        name, value, depth = waiting.popleft()
        if not holds_objects(value) or is_conversation(value):
            yield from [name] * bool(depth)
        elif depth < _DEEPEST_OFFERED:
            first = value if isinstance(value, Mapping) else value[0]
            ways = [name] if first is value else [f"{name}.0", *[name] * (len(value) > 1)]
            waiting += ((f"{way}.{key}", as_data(field), depth + 1) for way in ways for key, field in first.items())


def holds_objects(value: Any) -> bool:
    """Whether it is an object, or a list of them."""
    return isinstance(value[0] if isinstance(value, list | tuple) and value else value, Mapping)


def is_message(value: Any) -> bool:
    return isinstance(value, Mapping) and ("role" in value or {"from", "value"} <= value.keys())


def is_conversation(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(map(is_message, value))
