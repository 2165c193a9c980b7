"""SQuAD 1.1 and 2.0 files."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.source import Source, name_of, read_json


@dataclass(frozen=True)
class Answer:
    text: str
    start: int

    @property
    def end(self) -> int:
        return self.start + len(self.text)


@dataclass(frozen=True)
class Example:
    id: str
    title: str
    question: str
    passage: str
    answers: tuple[Answer, ...] = ()  # none for a question that has no answer, or no label
    impossible: bool = False  # labelled as having no answer in the passage


def read_squad(source: Source, encoding: str | None = None) -> list[Example]:
    """Every question of a file, which may be compressed, in the file's order."""
    return parse_squad(read_json(source, encoding), name_of(source))


def parse_squad(data: Any, name: str = "The file") -> list[Example]:
    examples = list(_examples(data, name))
    if not examples:
        raise InputError(f"{name} holds no questions. Each paragraph of a SQuAD file lists them under 'qas'.")
    return examples


def _examples(data: Any, name: str) -> Iterator[Example]:
    articles = data if isinstance(data, list) else _field(data, "data", list, name)
    for a, article in enumerate(articles, 1):
        for p, paragraph in enumerate(_field(article, "paragraphs", list, f"{name}, article {a},"), 1):
            place = f"{name}, article {a}, paragraph {p},"
            passage = _field(paragraph, "context", str, place)
            for q, entry in enumerate(_field(paragraph, "qas", list, place), 1):
                here = f"{place} question {q},"
                question = _field(entry, "question", str, here)
                answers = _field(entry, "answers", list, here) if "answers" in entry else []
                yield Example(
                    id=str(entry.get("id", f"{a}-{p}-{q}")),
                    title=str(article.get("title", f"Article {a}")),
                    question=question,
                    passage=passage,
                    answers=tuple(
                        Answer(_field(one, "text", str, here), _field(one, "answer_start", int, here))
                        for one in answers
                    ),
                    impossible=entry.get("is_impossible") is True,
                )


def _field(holder: Any, key: str, kind: type, place: str) -> Any:
    value = holder.get(key) if isinstance(holder, dict) else None
    if not isinstance(value, kind):
        what = {list: "a list", str: "text", int: "a whole number"}[kind]
        raise InputError(f"{place} is not in SQuAD's layout: it needs {key!r}, which holds {what}.")
    return value
