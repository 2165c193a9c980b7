"""Right answers as question answering data sets hold them, reduced to their texts."""

import ast
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.source import parse_json
from heedmap.models.data.squad import parse_squad

LONGEST_WRITTEN = 100_000

_STRING = re.compile(r"""('(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+")""", re.DOTALL)
_ARRAY_WRAPPING = re.compile(r"array\(|,\s*(shape=\(0,\),\s*)?dtype=\w+\)|(?<=\])\)")


def label_in(value: Any) -> Any:
    """SQuAD's own ways to list answers, and a list of them that was saved in a table's cell, become a list of texts."""
    if isinstance(value, str):
        return _written_answers(value) if value.startswith(("[", "{")) else value.strip()
    value = value["text"] if isinstance(value, Mapping) and "text" in value else value
    value = value.tolist() if hasattr(value, "tolist") else value
    if isinstance(value, list):
        return [answer.get("text", answer) if isinstance(answer, Mapping) else answer for answer in value]
    return value


def texts_in(cell: str) -> Any:
    """The documents that a table's cell lists, as JSON or as pandas saves a list. Any other cell is one text."""
    if cell in ("null", "None"):
        return []
    parsed = _parsed(cell) if cell.startswith("[") else None
    is_listed = isinstance(parsed, list) and all(isinstance(one, str | dict | None) for one in parsed)
    return parsed if is_listed else cell


def squad_records(data: Any, name: str) -> list[dict[str, Any]]:
    records = []
    for example in parse_squad(data, name):
        answers = list(dict.fromkeys(answer.text for answer in example.answers))
        record = {"question": example.question, "context": example.passage, "id": example.id, "title": example.title}
        records.append(record | {"label": answers if answers or example.impossible else None})
    return records


def questions_in(record: Any) -> Iterator[Any]:
    """MRQA puts a passage with all its questions on each line, under a header line. Any other record is itself."""
    if not isinstance(record, Mapping):
        yield record
    elif isinstance(questions := record.get("qas"), list):
        for question in questions:
            yield _with_passage(question, record) if isinstance(question, Mapping) else question
    elif not (list(record) == ["header"] and isinstance(record["header"], Mapping)):
        yield record


def _with_passage(question: Mapping[str, Any], passage: Mapping[str, Any]) -> dict[str, Any]:
    """Lists of tokens and spans are left behind, since they can neither be explained nor grouped by."""
    shared = {name: value for name, value in passage.items() if name != "id"}
    plain = {name: value for name, value in {**shared, **question}.items() if not isinstance(value, list | dict)}
    return plain | {"id": plain.pop("qid", plain.get("id")), "answers": question.get("answers")}


def _written_answers(text: str) -> Any:
    """Text that only looks like a list, such as `[1]` or `[laughs]`, stays as it is."""
    parsed = _parsed(text) if len(text) <= LONGEST_WRITTEN else None
    answers = label_in(parsed) if isinstance(parsed, list | dict) else None
    if isinstance(answers, str) or (isinstance(answers, list) and all(isinstance(one, str) for one in answers)):
        return answers
    if "answer_start" in text:
        raise InputError(f"The answers {text[:60]!r} cannot be read. Write them as JSON, or give the answer alone.")
    return text


def _parsed(text: str) -> Any:
    """JSON, or a value as Python and NumPy print it."""
    with suppress(InputError):
        return parse_json(text)
    pieces = _STRING.split(text)
    # NumPy puts no comma between strings, which Python would then join into one.
    pieces[::2] = [_ARRAY_WRAPPING.sub("", piece) if piece.strip() else "," for piece in pieces[::2]]
    with suppress(ValueError, SyntaxError, TypeError, MemoryError, RecursionError):
        return ast.literal_eval("".join(pieces))
    return None
