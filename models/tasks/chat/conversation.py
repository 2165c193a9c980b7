"""What a chat model is given, its units, and the same conversation with some of them deleted."""

from abc import ABC, abstractmethod
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, ClassVar, NamedTuple

import regex

from heedmap.attribution.errors import InputError
from heedmap.attribution.units import Unit
from heedmap.models.text.spans import Span, retyped, sentence_spans, trimmed, word_spans

Message = Mapping[str, Any]

_LIST_ITEM = regex.compile(r"(?<=\n)[^\S\n]*(?:[-*•]|\d{1,3}[.)])[^\S\n]")
_QUESTION_LABEL = regex.compile(r"(?<!\S)(?:Question|Query|QUESTION|QUERY):")
_QUESTION_MARK = regex.compile(r"[?？؟]")
_REQUEST = regex.compile(
    r"(?i)(?:please|tell|give|list|name|find|say|write|explain|describe|summari[sz]e|translate|compare|extract)\b"
)
_LIST_MARK = regex.compile(r"\d{1,3}\.")


class Stretch(NamedTuple):
    """Characters of one of a conversation's texts."""

    text: int
    start: int
    end: int


@dataclass(frozen=True)
class Conversation(ABC):
    kind: ClassVar[str]  # of its units
    whole: ClassVar[str]  # the units that are its texts

    texts: Sequence[str]  # that units are cut from
    titles: Sequence[str]
    warnings: Sequence[str]
    question: Stretch | None  # where the question is among the texts. It is never counted as a source

    @property
    @abstractmethod
    def inputs(self) -> dict[str, Any]:
        """As a result keeps them."""

    @abstractmethod
    def messages(self, texts: Sequence[str]) -> list[Message]:
        """For the template, with these in place of its own texts."""

    def stretches(self, level: str) -> list[Stretch]:
        if level not in ("sentences", "words", self.whole):
            raise InputError(f"This input has no {level}. Choose units from: sentences, {self.whole}, words.")
        splitters = {"sentences": sentences_of, "words": word_spans}
        split = splitters.get(level, lambda text: [trimmed(text, (0, len(text)))])
        return [Stretch(at, *span) for at, text in enumerate(self.texts) if text.strip() for span in split(text)]

    def unit(self, stretch: Stretch) -> Unit:
        text, start, end = stretch
        details = {"start": start, "end": end, "document": text}
        marked = {"question": True} if self.is_question(stretch) else {}
        return Unit(self.kind, self.texts[text][start:end], details | marked)

    def is_question(self, stretch: Stretch) -> bool:
        question = self.question
        if question is None or stretch.text != question.text:
            return False
        return stretch.start < question.end and question.start < stretch.end

    def without(self, deleted: Iterable[Stretch]) -> list[Message]:
        spans = defaultdict(list)
        for text, start, end in sorted(deleted):
            spans[text].append((start, end))
        return self.messages([retyped(text, spans[at]) for at, text in enumerate(self.texts)])

    def without_sources(self) -> list[Message]:
        return self.without(stretch for stretch in self.stretches("sentences") if not self.is_question(stretch))


@dataclass(frozen=True)
class AskedOfDocuments(Conversation):
    kind, whole = "passage", "documents"

    asked: str
    system: str | None
    is_list: bool  # the passage was given as one

    @property
    def inputs(self) -> dict[str, Any]:
        given = {"question": self.asked, "passage": list(self.texts) if self.is_list else self.texts[0]}
        return given if self.system is None else given | {"system": self.system}

    def messages(self, texts: Sequence[str]) -> list[Message]:
        return _asking(self.asked, texts, self.system)


@dataclass(frozen=True)
class AskedOfNothing(AskedOfDocuments):
    """A search found no documents. The question stands in as the one text, since a result needs a unit."""

    @property
    def inputs(self) -> dict[str, Any]:
        return super().inputs | {"passage": []}

    def messages(self, texts: Sequence[str]) -> list[Message]:
        return _asking(texts[0], [], self.system)


@dataclass(frozen=True)
class Dialogue(Conversation):
    """A deleted message leaves its role in place, since many templates insist that roles take turns."""

    kind, whole = "message", "messages"

    given: Sequence[Message]

    @property
    def inputs(self) -> dict[str, Any]:
        return {"messages": self.messages(self.texts)}

    def messages(self, texts: Sequence[str]) -> list[Message]:
        return [{**message, "content": text} for message, text in zip(self.given, texts, strict=True)]

    def stretches(self, level: str) -> list[Stretch]:
        """The question is cut out of its message, so that documents beside it can still be cited."""
        stretches = super().stretches(level)
        if level != self.whole or self.question is None:
            return stretches
        at, start, end = self.question
        text = self.texts[at]
        around = [trimmed(text, span) for span in pairwise([0, start, end, len(text)]) if text[slice(*span)].strip()]
        return sorted([*(one for one in stretches if one.text != at), *(Stretch(at, *span) for span in around)])

    def unit(self, stretch: Stretch) -> Unit:
        unit = super().unit(stretch)
        details = {**unit.details, "message": stretch.text, "role": self.given[stretch.text]["role"]}
        return Unit(unit.kind, unit.label, details)


def sentences_of(text: str) -> list[Span]:
    """An item of a list starts a sentence, and its number belongs to it. So does a question's label."""
    marked = (match.start() for pattern in (_LIST_ITEM, _QUESTION_LABEL) for match in pattern.finditer(text))
    starts = [0, *sorted(marked), len(text)]
    sentences: list[Span] = []
    for start, end in (span for item in pairwise(starts) for span in sentence_spans(text, *item)):
        is_after_number = sentences and _LIST_MARK.fullmatch(text, *sentences[-1])
        sentences.append((sentences.pop()[0] if is_after_number else start, end))
    return sentences


def question_in(text: str) -> tuple[Span, bool]:
    """The sentence of a user's message that asks, and whether that is plain or a guess.

    Documents ask questions too, so one that opens or closes the message goes before one in the middle.
    """
    sentences = sentences_of(text)

    def signs(span: Span) -> tuple[bool, bool, bool]:
        is_labelled, has_mark = bool(_QUESTION_LABEL.match(text, *span)), bool(_QUESTION_MARK.search(text, *span))
        asks = is_labelled or has_mark or bool(_REQUEST.match(text, *span))
        return asks and span in (sentences[0], sentences[-1]), is_labelled or has_mark, asks

    candidates = [span for span in sentences if any(signs(span))] or sentences
    return max(reversed(candidates), key=signs), len(candidates) == 1


def _asking(question: str, documents: Sequence[str], system: str | None) -> list[Message]:
    """The question comes last, so that it can be asked again of documents that have been read once."""
    context = "\n\n".join(text for text in documents if text.strip())
    user = {"role": "user", "content": f"Context: {context}\n\nQuestion: {question}"}
    return [user] if system is None else [{"role": "system", "content": system}, user]
