"""What the assistant wrote, as tokens to score, and its parts that are explained: sentences, tools and arguments.

An answer is scored with its reasoning left out. Reasoning that quotes a source would stand in for it, and deleting the
source would then seem to change nothing.
"""

import json
import os.path
from bisect import bisect_right
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any, Literal, Self

import regex
import torch
from torch import Tensor

from heedmap.attribution.errors import InputError, require_whole
from heedmap.attribution.units import Target
from heedmap.attribution.wording import enumerated
from heedmap.models.tasks.chat.fields import fields_of, leaves, path_name, replaced
from heedmap.models.tasks.chat.prompt import MARKER, Prompt, difference
from heedmap.models.tasks.chat.reasoning import CLOSING, OPENING, apart
from heedmap.models.text.spans import Span, outside, sentence_spans, trimmed, word_spans
from heedmap.models.text.tokens import Tokenised

_CALL_START = regex.compile(r'\{\s*"(?:name|arguments|parameters|id|type)"\s*:')
_AROUND_CALLS = regex.compile(r"(?:</?\w+>|\[\w+\]|```\w*|[\s\[\],;])*+")  # such as <tool_call>
_ARGUMENTS = ("arguments", "parameters")


@dataclass(frozen=True)
class Part:
    """Characters of an answer that make one target."""

    start: int
    end: int
    kind: Literal["sentence", "tool", "argument", "contrast"] = "sentence"
    name: str = ""  # of an argument


@dataclass(frozen=True, eq=False)
class Answer:
    """A text with its parts, and all the tokens that follow the prompt when the model writes it."""

    text: str
    parts: Sequence[Part]
    tokens: Tokenised
    offset: int = 0  # where the text begins in what the tokens spell
    reasoning: str = ""
    with_reasoning: "tuple[Answer, Answer] | None" = None  # the reasoning, and this text after it, on the same tokens

    @classmethod
    def of(cls, text: str, tokens: Tokenised, offset: int = 0, parts: Sequence[Part] | None = None) -> Self:
        """By default its parts are its sentences and the calls that it holds as JSON. Those with no token go."""
        answer = cls(text, sorted(parts or _parts_in(text), key=lambda part: part.start), tokens, offset)
        spelled = [part for part, has_tokens in zip(answer.parts, answer._owned.any(dim=0), strict=True) if has_tokens]
        if not spelled:
            raise InputError("The model's tokenizer finds nothing to read in that part of the answer.")
        return replace(answer, parts=spelled)

    @property
    def ids(self) -> list[int]:
        return self.tokens.ids[: len(self.spelling)]

    @cached_property
    def spelling(self) -> Tensor:
        """[token, part] booleans. Tokens after the last part are left out, since they cannot change a part's score."""
        return self._owned[: int(self._owned.any(dim=1).nonzero()[-1]) + 1]

    @property
    def targets(self) -> list[Target]:
        targets = []
        for part in self.parts:
            label = self.text[part.start : part.end]
            named = {"tool": "the tool ", "argument": f"the argument {part.name} = " if part.name else "the arguments "}
            about = named.get(part.kind, "") + enumerated([label.removesuffix(".")])
            targets.append(Target(label, "log_probability", about))
        return targets

    def whole(self) -> Self:
        """As one target, to set against another answer."""
        return replace(self, parts=[Part(*trimmed(self.text, (0, len(self.text))), "contrast")])

    def narrowed(self, span: object) -> Self:
        """With one target. A token is scored whole, so the span is widened to name all that is scored."""
        if not isinstance(span, list | tuple) or len(span) != 2:
            raise InputError(f"span must be [start, end], in characters of the answer, not {span!r}.")
        require_whole("The span's start", span[0], 0, len(self.text) - 1)
        require_whole("The span's end", span[1], span[0] + 1, len(self.text))
        start, end = trimmed(self.text, (int(span[0]), int(span[1])))  # or a space would bring in the next word
        if start == end:
            raise InputError("The span holds only white space. Choose some words of the answer.")
        edges = [start, end, *(edge for own in self._spans if own and own[0] < end and start < own[1] for edge in own)]
        parts = [Part(*trimmed(self.text, (min(edges), max(edges))))]
        return replace(self, parts=self.of(self.text, self.tokens, self.offset, parts).parts)

    def by_word(self, values: Tensor) -> list[list[tuple[Span, float]]]:
        """Each part's words, with the values [token] of its tokens shared out among them, so that they add up."""
        found = []
        for part, owned in zip(self.parts, self.spelling.T, strict=True):
            words = word_spans(self.text, part.start, part.end)
            ends, totals = [end for _, end in words[:-1]], [0.0] * len(words)
            for token in owned.nonzero()[:, 0].tolist():
                start, end = trimmed(self.text, self._spans[token] or (0, 0))
                touched = range(bisect_right(ends, start), bisect_right(ends, max(end - 1, start)) + 1)
                for word in touched:
                    totals[word] += float(values[token]) / len(touched)
            found.append(list(zip(words, totals, strict=True)))
        return found

    @cached_property
    def _spans(self) -> list[Span | None]:
        """Each token's characters in the text, if it has any there."""
        spans = [
            one and (max(one.start - self.offset, 0), min(one.end - self.offset, len(self.text)))
            for one in self.tokens.tokens
        ]
        return [span if span and span[0] < span[1] else None for span in spans]

    @cached_property
    def _owned(self) -> Tensor:
        """[token, part]. A token belongs to the first part that it touches."""
        ends, owners = [part.end for part in self.parts], []
        for span in self._spans:
            start, end = trimmed(self.text, span or (0, 0))
            at = min(bisect_right(ends, start), len(ends) - 1)
            part = self.parts[at]
            if start < end:
                is_owned = start < part.end and part.start < end
            else:  # white space goes with the sentence after it, so that sentences add up to the whole
                since = ends[at - 1] if at else 0
                is_between = since <= start <= part.start and not self.text[since : part.start].strip()
                is_owned = span is not None and (part.start < start <= part.end or is_between)
            owners.append(at if is_owned else -1)
        return torch.tensor(owners)[:, None] == torch.arange(len(ends))


def given_answer(prompt: Prompt, text: str, reasoning: str = "", calls: Sequence[Mapping[str, Any]] = ()) -> Answer:
    """An answer, with any calls after it, as the model's template would have it written."""
    template = prompt.template
    head, _, tail = _with_message(prompt, {"content": MARKER}).partition(MARKER)
    written, parts = template.shielded(text), None
    if calls:
        whole = _with_message(prompt, {"content": text, "tool_calls": calls})
        head = os.path.commonprefix([head, whole])
        written = whole[len(head) :].removesuffix(tail).rstrip()
        parts = list(_parts_of_calls(prompt, text, calls, len(head)))
        if text.strip() and (start := written.find(template.shielded(text.strip()))) >= 0:
            parts += [Part(*span) for span in sentence_spans(written, start, start + len(text.strip()))]
    is_open = _is_reasoning(prompt.text)
    # What the template puts before an answer, such as an empty block of reasoning.
    lead = f"\n{CLOSING}\n\n" if is_open else head.removeprefix(prompt.text) if head.startswith(prompt.text) else ""

    def after(lead: str) -> Answer:
        tokens = template.tokenised(lead + written, prompt.text)
        if len(tokens) > prompt.room:
            raise InputError(
                f"The answer has {len(tokens):,} tokens, and this model has room for {prompt.room:,} more."
            )
        return Answer.of(template.shown(written), tokens, len(lead), parts)

    if not reasoning:
        return after(lead)
    opening = "" if is_open else f"{OPENING}\n"
    reasoned = after(f"{opening}{template.shielded(reasoning)}\n{CLOSING}\n\n")
    thoughts = Answer.of(reasoning, reasoned.tokens, len(opening), [Part(*span) for span in sentence_spans(reasoning)])
    return replace(after(lead), reasoning=reasoning, with_reasoning=(thoughts, reasoned))


def own_reply(prompt: str, written: str) -> tuple[str, str]:
    """The reasoning and the answer in what a model wrote after this prompt."""
    return apart(OPENING + written if _is_reasoning(prompt) else written)


def may_reason(prompt: Prompt) -> bool:
    """Whether the template knows of reasoning, and has not closed it already."""
    return CLOSING in str(prompt.template.tokenizer.chat_template) and not prompt.text.rstrip().endswith(CLOSING)


def _is_reasoning(prompt: str) -> bool:
    return prompt.rstrip().endswith(OPENING)


def _with_message(prompt: Prompt, message: Mapping[str, Any]) -> str:
    messages = [*prompt.request.messages, {"role": "assistant", **message}]
    return prompt.template.render(replace(prompt.request, messages=messages), to_answer=False)


def _parts_of_calls(prompt: Prompt, text: str, calls: Sequence[Mapping[str, Any]], offset: int) -> Iterator[Part]:
    """Templates write calls as JSON, XML or Python. In any of them, a value is where the text differs without it."""
    message = {"content": text, "tool_calls": list(calls)}
    whole = _with_message(prompt, message)

    def place(*path: str | int) -> Span:
        start, end = trimmed(whole, difference(whole, _with_message(prompt, replaced(message, path, MARKER))))
        return start - offset, end - offset

    for at, call in enumerate(calls):
        yield Part(*place("tool_calls", at, "function", "name"), "tool")
        for path, _ in leaves(call["function"]["arguments"]):
            start, end = place("tool_calls", at, "function", "arguments", *path)
            if start < end:
                yield Part(start, end, "argument", path_name(path))


def _parts_in(text: str) -> Iterator[Part]:
    """A call that a model writes as JSON has a target for its tool and each argument. The rest is sentences."""
    calls: list[Span] = []
    for start in (match.start() for match in _CALL_START.finditer(text)):
        try:
            call, end = json.JSONDecoder().raw_decode(text, start)
        except (ValueError, RecursionError):
            continue
        is_call = "name" in call and any(isinstance(call.get(key), dict | str) for key in _ARGUMENTS)
        if not is_call or (calls and start < calls[-1][1]):
            continue
        calls.append((start, end))
        for field in fields_of(text, start, end):
            if field.value and text[slice(*field.value)].strip() and field.path[0] in ("name", *_ARGUMENTS):
                kind: Literal["tool", "argument"] = "tool" if field.path[0] == "name" else "argument"
                yield Part(*trimmed(text, field.value), kind, path_name(field.path[1:]))
    for between in outside(text, calls):
        for span in sentence_spans(text, *between):
            if not calls or not _AROUND_CALLS.fullmatch(text, *span):
                yield Part(*span)
