"""A conversation as the model's chat template writes it, and the tokens that each unit has there."""

import inspect
import json
import os.path
from bisect import bisect_right
from collections import defaultdict
from collections.abc import Mapping, Sequence
from copy import deepcopy
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import Any

import regex
import torch
from tokenizers import AddedToken
from torch import Tensor

from heedmap.attribution.errors import InputError, Question
from heedmap.attribution.units import Unit
from heedmap.models.backbones.hugging_face import tokens
from heedmap.models.data.conversations import Message, Request
from heedmap.models.tasks.chat.conversation import Conversation
from heedmap.models.tasks.chat.reasoning import MARKS
from heedmap.models.text.spans import Span, outside, quoted, require_text, trimmed
from heedmap.models.text.tokens import Tokenised

# Unicode keeps these from ever being characters.
MARKER, _NUMBERED, _SHIELD = "\ufdd0", "\ufdd1", "\ufdd2"
_EDGE = regex.compile(f"{MARKER}(\\d+){_NUMBERED}")

_PIECE, _AT_A_CUT = 500_000, 100  # characters, and more tokens than cutting a text there can add
_CALLS_AS_TEXT = "This model's chat template has no form for tool calls, so it reads each one as a line of JSON."


class Template:
    """A tokenizer's chat template, under which the user's text stays text.

    Where that text names a special token, such as <|im_end|>, `render` shields the name by replacing its first
    character. `ids_of` and `tokenised` read a shielded name as plain text, and `shown` gives the prompt for people.
    """

    def __init__(self, tokenizer: Any, name: str) -> None:
        self.tokenizer, self.name = tokenizer, name
        marks = {*MARKS, *MARKS.values()}  # a template looks for these in earlier answers
        entries = tokenizer.added_tokens_decoder.items()
        self._special = {at: one for at, one in entries if _is_control(one) and one.content not in marks}
        self._shields = {one.content: _SHIELD + one.content[1:] for one in self._special.values()}
        self._names = {shielded: name for name, shielded in self._shields.items()}
        self._name, self._shielded = (
            regex.compile(r"\L<any>", any=list(one) or [MARKER * 2]) for one in (self._shields, self._names)
        )
        self._reader = _ShieldedTokenizer(self)

    def render(self, request: Request, *, to_answer: bool = True) -> str:
        """With `to_answer`, it ends where the assistant begins to write."""
        if not self.writes_calls:
            request = replace(request, messages=[with_calls_as_text(message) for message in request.messages])
        return self._rendered(request, to_answer=to_answer)

    def shielded(self, data: Any) -> Any:
        """Text, or all the text in JSON data."""
        if isinstance(data, str):
            return self._name.sub(lambda name: self._shields[name[0]], data)
        if isinstance(data, Mapping):
            return {self.shielded(key): self.shielded(value) for key, value in data.items()}
        return [self.shielded(one) for one in data] if isinstance(data, list | tuple) else data

    def shown(self, rendered: str) -> str:
        return self._shielded.sub(lambda name: self._names[name[0]], rendered)

    def planted(self, rendered: str) -> list[str]:
        """The special tokens that the user's text names."""
        return [self._names[name] for name in self._shielded.findall(rendered)]

    def ids_of(self, rendered: str) -> list[int]:
        """The template has already put in the special tokens."""
        ids: list[int] = self._reader(rendered, add_special_tokens=False, verbose=False)["input_ids"]
        return ids

    def tokenised(self, rendered: str, after: str | None = None) -> Tokenised:
        """A prompt, or what is written `after` one."""
        if after is None:
            return tokens.tokenised(self._reader, {"prompt": rendered}, framed=False)
        return tokens.continuation(self._reader, rendered, after)

    @cached_property
    def writes_calls(self) -> bool:
        call = {"id": "a" * 9, "type": "function", "function": {"name": "heedmap_trial", "arguments": {"a": 1}}}
        trial: list[Message] = [
            {"role": "user", "content": "Hello"},
            {"role": "assistant", "content": "", "tool_calls": [call]},
        ]
        try:
            return "heedmap_trial" in self._rendered(Request(trial), to_answer=False)
        except InputError:  # it has views on calls, which it will state for the real ones
            return True

    def _rendered(self, request: Request, *, to_answer: bool) -> str:
        if taken := request.template.keys() & inspect.signature(self.tokenizer.apply_chat_template).parameters:
            raise InputError(f"{min(taken)} is not a setting of the chat template. Leave it out of template.")
        messages, tools, settings = self.shielded([request.messages, request.tools, request.template])
        try:
            prompt: str = self.tokenizer.apply_chat_template(
                messages, tools=tools or None, add_generation_prompt=to_answer, tokenize=False, **settings
            )
        except Exception as error:  # a template raises what it likes
            cause = " ".join(str(error).split())[:200]
            raise InputError(f"{self.name}'s chat template refuses this conversation: {cause}") from error
        return require_text("conversation", prompt, len(prompt)) if prompt.strip() else prompt

    def encoded_with_shields(self, text: str, **settings: Any) -> Any:
        """Tokenizers can only read all special tokens as text, or none. So the real ones go under other names."""
        twin, real_ids = self._twin
        either = regex.compile(f"{self._name.pattern}|\\L<other>", any=list(self._shields), other=list(self._names))
        swapped = either.sub(lambda name: self._shields.get(name[0]) or self._names[name[0]], text)
        encoded = twin(swapped, **settings | {"split_special_tokens": True})
        encoded["input_ids"] = [real_ids.get(token, token) for token in encoded["input_ids"]]
        return encoded

    @cached_property
    def _twin(self) -> tuple[Any, dict[int, int]]:
        """A tokenizer that knows the special tokens by their shielded names too, and the real id of each of those."""
        if not self.tokenizer.is_fast:
            raise InputError("The text names a special token, which only a fast tokenizer can read as plain text.")
        twin, aliases = deepcopy(self.tokenizer), {}
        for at, one in self._special.items():
            alias = self._shields[one.content]
            aliases[at] = AddedToken(alias, lstrip=one.lstrip, rstrip=one.rstrip, normalized=one.normalized)
        twin.add_tokens([one.content for one in self._special.values() if not one.special], special_tokens=True)
        twin.add_tokens(list(aliases.values()))
        return twin, {twin.convert_tokens_to_ids(alias.content): at for at, alias in aliases.items()}


class _ShieldedTokenizer:
    """Stands in for a template's tokenizer, wherever text may have shields."""

    def __init__(self, template: Template) -> None:
        self._template = template

    def __call__(self, text: str, **settings: Any) -> Any:
        read = self._template.encoded_with_shields if _SHIELD in text else self._template.tokenizer
        return read(text, **settings)

    def __getattr__(self, name: str) -> Any:
        return getattr(self._template.tokenizer, name)


class Prompt:
    """One conversation under one template. It is refused if it does not fit, or if the model would not read it all."""

    def __init__(self, template: Template, conversation: Conversation, limit: int) -> None:
        self.template, self.conversation = template, conversation
        self.request = conversation.request({})
        self.text = template.render(self.request)
        if len(self.text) > _PIECE:  # one that is far too long shows that in its first pieces
            pieces = (self.text[start : start + _PIECE] for start in range(0, len(self.text), _PIECE))
            for count in accumulate(len(template.ids_of(piece)) - _AT_A_CUT for piece in pieces):
                if count > limit:
                    raise _too_long(f"over {count:,}", limit)
        self.ids = template.ids_of(self.text)
        self.room = limit - len(self.ids)  # for the answer
        if self.room < 1:
            raise _too_long(f"{len(self.ids):,}", limit)
        self._unread = self._left_out()
        self._require_all_read()

    @property
    def warnings(self) -> list[str]:
        texts, titles = self.conversation.texts, self.conversation.titles
        notes = list(self.conversation.warnings)
        if planted := self.template.planted(self.text):
            notes.append(f"Read as plain text, and not as the model's special token: {quoted(planted)}.")
        messages = [*self.request.messages, self.conversation.answer or {}]
        if not self.template.writes_calls and any("tool_calls" in message for message in messages):
            notes.append(_CALLS_AS_TEXT)
        if unread := [titles[at] for at in self._unread if texts[at].kind != "reasoning"]:
            notes.append(f"This model's chat template passes over the text of {quoted(unread)}, so it has no units.")
        return notes

    def without(self, units: Sequence[Unit]) -> str:
        return self.template.render(self.conversation.without(units))

    def located(self, units: Sequence[Unit]) -> tuple[list[Unit], Tensor | None]:
        """The units that the model reads, and [token]: each token's place among those, or -1.

        Where the template rewrites the texts, no token can be traced to its unit.
        """
        units = [unit for unit in units if unit.document not in self._unread]
        if (places := self._places(units)) is None:
            return units, None
        if not places:
            raise InputError("This model's chat template leaves out all of these units. Choose others.")
        numbers = {at: number for number, at in enumerate(sorted(places))}
        in_order = sorted(places, key=places.__getitem__)
        ends = [places[at][1] for at in in_order]
        owners = []
        for start, end in self._token_spans:
            at = in_order[min(bisect_right(ends, start), len(ends) - 1)]
            owners.append(numbers[at] if start < places[at][1] and places[at][0] < end else -1)
        return [units[at] for at in numbers], torch.tensor(owners)

    def question_start(self, owners: Tensor) -> int:
        """The token from which the prompt is read again, with all before it held in the cache.

        That is what follows the documents. A conversation's last sentence is read again too, since it often asks.
        """
        after = min(int((owners >= 0).nonzero().max()) + 1, len(self.ids) - 1)
        if not self.conversation.has_messages:
            return after
        places = self._places(self.conversation.units("sentences")[-1:]) or {}
        starts = (at for at, (_, end) in enumerate(self._token_spans) for start, _ in places.values() if end > start)
        return min(next(starts, after), after)

    def shared_with(self, ids: Sequence[int]) -> int:
        """How many tokens another prompt begins with as this one does."""
        differing = (at for at, (own, other) in enumerate(zip(self.ids, ids, strict=False)) if own != other)
        return next(differing, min(len(self.ids), len(ids)))

    def _left_out(self) -> list[int]:
        """The texts that the template passes over in silence. Markers clear most of them in one rendering."""
        texts = {at: one.text for at, one in enumerate(self.conversation.texts) if one.text.strip()}
        marked = self.conversation.request({at: f"{text}{MARKER}{at}{_NUMBERED}" for at, text in texts.items()})
        seen = set(map(int, _EDGE.findall(self.template.render(marked))))
        unseen = (at for at in texts if at not in seen)
        return [at for at in unseen if self.template.render(self.conversation.request({at: ""})) == self.text]

    def _require_all_read(self) -> None:
        """Templates drop earlier reasoning by design, and some the words beside a call. No message may go whole."""
        request, texts = self.request, self.conversation.texts
        if request.tools and self.template.render(replace(request, tools=())) == self.text:
            doubt = f"{self.template.name}'s chat template has no place for tools, so the model would not read them."
            raise Question(doubt, "tools", {"Leave the tools out": []}, "--set")
        if not self.conversation.has_messages:
            if self._unread:
                raise InputError("This model's chat template leaves the documents out, so it would not read them.")
            system = request.messages[0]
            is_system = system["role"] == "system" and system["content"].strip()
            blank = replace(request, messages=[{**system, "content": ""}, *request.messages[1:]])
            dropped = [0] if is_system and self.template.render(blank) == self.text else []
        else:
            read = {one.message for at, one in enumerate(texts) if one.text.strip() and at not in self._unread}
            lost = (texts[at] for at in self._unread if texts[at].kind in ("content", "call"))
            dropped = [one.message for one in lost if one.message is not None and one.message not in read]
        if dropped:
            raise InputError(
                f"{self.template.name}'s chat template leaves out “{request.messages[dropped[0]]['role']}” messages, "
                f"so the model would not read message {dropped[0] + 1}. Use a model whose template has that role."
            )

    @cached_property
    def _token_spans(self) -> list[Span]:
        """Without white space, unless that is all. A special token has an empty span."""
        spans = [(token.start, token.end) if token else (0, 0) for token in self.template.tokenised(self.text).tokens]
        return [trimmed(self.text, span) if self.text[slice(*span)].strip() else span for span in spans]

    def _places(self, units: Sequence[Unit]) -> dict[int, Span] | None:
        """By their index, where the units that the template writes stand in the prompt.

        Text is put between numbered markers. A call is where the prompt differs without it.
        """
        texts, places = self.conversation.texts, {}
        by_text: dict[int, list[int]] = defaultdict(list)
        for at, unit in enumerate(units):
            if texts[unit.document].kind == "call":
                places[at] = difference(self.text, self.without([unit]))
            else:
                by_text[unit.document].append(at)

        def marked(text: str, own: Sequence[int]) -> str:
            *gaps, last = (text[slice(*gap)] for gap in outside(text, [(units[at].start, units[at].end) for at in own]))
            edges = (f"{MARKER}{at}{_NUMBERED}" for at in own)
            return (
                "".join(f"{gap}{edge}{units[at].label}{edge}" for gap, edge, at in zip(gaps, edges, own, strict=True))
                + last
            )

        request = self.conversation.request({at: marked(texts[at].text, own) for at, own in by_text.items()})
        pieces = _EDGE.split(self.template.render(request))
        between, numbers = pieces[::2], list(map(int, pieces[1::2]))
        if self.template.shown("".join(between)) != self.template.shown(self.text) or numbers[::2] != numbers[1::2]:
            return None
        end = 0
        for at, before, written in zip(numbers[::2], between[::2], between[1::2], strict=False):
            start, label = end + len(before), units[at].label if at < len(units) else ""
            end = start + len(written)
            if at in places or self.template.shown(written) not in (label, json.dumps(label, ensure_ascii=False)[1:-1]):
                return None
            places[at] = start, end
        return places


def _too_long(count: str, limit: int) -> InputError:
    return InputError(
        f"The conversation has {count} tokens, and this model's context holds {limit:,} with the answer. "
        "Give fewer or shorter documents, or an earlier turn."
    )


def _is_control(token: AddedToken) -> bool:
    """Some tokenizers do not call the tokens that open a turn special. DeepSeek's is one."""
    return bool(token.special or regex.fullmatch(r"<[|｜].+[|｜]>", token.content))


def difference(text: str, other: str) -> Span:
    """The stretch of `text` that is left when what the two begin and end with is taken away."""
    start = len(os.path.commonprefix([text, other]))
    return start, len(text) - len(os.path.commonprefix([text[start:][::-1], other[start:][::-1]]))


def with_calls_as_text(message: Message) -> Message:
    if "tool_calls" not in message:
        return message
    calls = ({key: call["function"][key] for key in ("name", "arguments")} for call in message["tool_calls"])
    lines = [message["content"], *(json.dumps(call, ensure_ascii=False) for call in calls)]
    return {"role": message["role"], "content": "\n".join(filter(None, lines))}
