"""Two questions about each part of an answer: what did the model rely on for it, and do the sources say it?

They are not the same. An invented sentence that reuses a name from a document really does rely on that document.
"""

import json
from collections.abc import Sequence
from dataclasses import replace
from decimal import Decimal
from typing import Any

import regex
import torch
from torch import Tensor

from heedmap.attribution import progress
from heedmap.attribution.catalogue import CITED_SHARE
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.units import Unit
from heedmap.models.tasks.chat.answer import Answer
from heedmap.models.tasks.chat.conversation import questions_in
from heedmap.models.tasks.chat.encoded import EncodedChat
from heedmap.models.tasks.chat.schema import ChatDisplay, Sentence, Source, citations, is_document, question_of
from heedmap.models.tasks.chat.support import Claim, Support, supports
from heedmap.models.text.spans import NEVER_SPACED, sentence_spans

# A part relies on some text if deleting it costs this much. A long one shifts more for style alone.
_LEAST_RELIANCE, _RELIANCE_PER_TOKEN = 1.0, 0.1  # nats

_NUMBER = regex.compile(r"(?<![\w.])(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d+)?(?!\w|\.\d)", regex.ASCII)
_ESCAPES = regex.compile(r'(?:\\u[0-9a-fA-F]{4}|\\["\\/bfnrt])+')
_JOINS = rf"[\w--{NEVER_SPACED}]"  # a character that makes a longer word of its neighbour

_TWO_ANSWERS = "a contrast is about two whole answers, so explain one alone to have its sentences checked"


def reliance_of(encoded: EncodedChat, answer: Answer, rounding: Tensor) -> dict[str, list[dict[str, Any]]]:
    """The `sentences` of a result's context, and its `reasoning` if there is any."""
    prompt, units = encoded.prompt, [unit for unit in encoded.units if "question" not in unit.details]
    documents = list(filter(is_document, units))

    def scores(of: Answer, deleted: Sequence[Unit] = ()) -> Tensor:
        """[token]"""
        progress.report("Measuring reliance", 0, 0)
        return encoded.scored([prompt.without(deleted)], of)[0].cpu().double()

    def falls(deleted: Sequence[Unit]) -> Tensor:
        """[part]"""
        return (scores(answer) - scores(answer, deleted)) @ answer.spelling.double()

    by_role: dict[str, list[Unit]] = {}
    for unit in units if prompt.conversation.has_messages else ():
        by_role.setdefault(unit.role, []).append(unit)
    roles = {role: falls(own) for role, own in by_role.items()}
    context = {}
    if answer.with_reasoning:
        thoughts, reasoned = answer.with_reasoning
        reasoned = replace(reasoned, parts=answer.parts)
        context["reasoning"] = _sentences(thoughts, scores(reasoned) - scores(reasoned, documents), rounding.max())
        roles["reasoning"] = scores(reasoned) @ reasoned.spelling.double() - scores(answer) @ answer.spelling.double()

    sentences = _sentences(answer, scores(answer) - scores(answer, documents), rounding)
    relies = (falls(units) >= _least(answer, rounding)).tolist()
    for at, (sentence, part) in enumerate(zip(sentences, answer.parts, strict=True)):
        sentence["kind"], sentence["relies"] = part.kind, relies[at] or part.kind == "contrast"
        sentence["roles"] = {role: fall[at].item() for role, fall in roles.items()}
        if part.name:
            sentence["name"] = part.name
        # A claim that the model only repeats from an earlier answer still owes the documents a little, for its subject.
        sentence["rests_on_documents"] &= sentence["reliance"] >= CITED_SHARE * sentence["roles"].get("assistant", 0)
    return {"sentences": sentences, **context}


def with_support(result: Explanation, model: str | None, device: torch.device) -> Explanation:
    """Hold each sentence against the sources, those that it cites among them, and look for each argument's value."""
    display = ChatDisplay.of(result)
    answer, sentences = display.prediction.output, display.context.sentences
    sources = [one.text if one.is_source else "" for one in display.texts]
    around = sentence_spans(answer)

    def claim(target: int) -> Claim:
        """A few words claim nothing by themselves, so a span is checked with the rest of its sentence."""
        own = sentences[target]
        edges = [edge for span in around if span[0] < own.end and own.start < span[1] for edge in span]
        start, end = (min(edges), max(edges)) if "span" in result.inputs else (own.start, own.end)
        cited = (display.units[unit] for unit in citations(result, target))
        return Claim(answer[start:end], [(one.document, one.start, one.end) for one in cited if sources[one.document]])

    claims = {at: claim(at) for at, one in enumerate(sentences) if one.kind == "sentence"}
    stating = [
        _less_questions(text) if one.role == "user" else text for one, text in zip(display.texts, sources, strict=True)
    ]
    checked = supports([*claims.values()], stating, question=question_of(result.inputs), model=model, device=device)
    found, entries = dict(zip(claims, checked, strict=True)), []
    for at, (entry, sentence) in enumerate(zip(result.context["sentences"], sentences, strict=True)):
        support = found.get(at) or Support(not_checked=_TWO_ANSWERS if sentence.kind == "contrast" else "")
        places = [Source(document=document, start=start, end=end) for document, start, end in support.checked_against]
        entries.append({**entry, **vars(support), "checked_against": [place.model_dump() for place in places]})
        if sentence.kind == "argument":
            entries[-1]["appears_earlier"] = is_stated(answer[sentence.start : sentence.end], sources)
    remarks = [Sentence.model_validate(entry).remark for entry in entries]
    return replace(result, context={**result.context, "sentences": entries, "remarks": remarks, "support_model": model})


def _less_questions(text: str) -> str:
    """A question states nothing. Spaces take its place, so that all else keeps its own."""
    characters = list(text)
    for start, end in questions_in(text):
        characters[start:end] = " " * (end - start)
    return "".join(characters)


def is_stated(value: str, texts: Sequence[str]) -> bool:
    """Whether a text holds this value, and not merely a longer word or number that contains it.

    JSON's escapes do not count, on either side. Nor do a number's separators and trailing zeros.
    """
    if _NUMBER.fullmatch(value) and not regex.match(r"0\d", value):  # a leading zero makes it a code
        numbers = {number for text in texts for number in _NUMBER.findall(text)}
        if _amount(value) in map(_amount, numbers):
            return True
    spellings = "|".join(map(regex.escape, {value, _unescaped(value)}))
    whole = regex.compile(rf"(?<!{_JOINS}|\d\.)(?:{spellings})(?!{_JOINS}|\.\d)", regex.VERSION1)
    return any(whole.search(text) or whole.search(_unescaped(text)) for text in texts)


def _amount(number: str) -> Decimal:
    return Decimal(number.replace(",", ""))


def _unescaped(text: str) -> str:
    return _ESCAPES.sub(lambda escapes: json.loads(f'"{escapes[0]}"'), text)


def _sentences(answer: Answer, falls: Tensor, rounding: Tensor) -> list[dict[str, Any]]:
    """From `falls` [token], which are without the documents."""
    reliances = falls[: len(answer.spelling)] @ answer.spelling.double()
    rests = reliances >= _least(answer, rounding)
    return [
        {
            "start": part.start,
            "end": part.end,
            "reliance": reliance,
            "rests_on_documents": does_rest,
            "words": [
                {"start": start, "end": end, "text": answer.text[start:end], "reliance": share}
                for (start, end), share in words
            ],
        }
        for part, reliance, does_rest, words in zip(
            answer.parts, reliances.tolist(), rests.tolist(), answer.by_word(falls), strict=True
        )
    ]


def _least(answer: Answer, rounding: Tensor) -> Tensor:
    """[part]: the smallest fall that counts as reliance."""
    return (_RELIANCE_PER_TOKEN * answer.spelling.sum(dim=0)).clamp(min=_LEAST_RELIANCE).maximum(rounding.cpu())
