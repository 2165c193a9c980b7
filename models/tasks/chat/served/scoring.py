"""The log-probabilities of a given answer, from a server's /v1/completions.

Servers differ in how they are asked, and some reply with plausible numbers that belong to other tokens. So a trial with
harmless text finds a way that works, and every reply is held against the tokens that were sent.
"""

import math
import os.path
from bisect import bisect_right
from collections import Counter, deque
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from itertools import takewhile
from statistics import fmean

import regex

from heedmap.attribution.errors import InputError, ServerError
from heedmap.models.data.conversations import Request
from heedmap.models.tasks.chat.prompt import Template
from heedmap.models.tasks.chat.served.connection import Connection, Json, UnsupportedError
from heedmap.models.tasks.chat.served.replies import Candidate, Completion, Echo, Usage
from heedmap.models.text.spans import quoted

TRIAL = Request([{"role": "user", "content": "Which colour is the sky on a clear day?"}])
_TRIAL_ANSWERS = ("The sky is blue on a clear day.", "The sky is Kqz on a clear day.")
_LEAD = 4  # tokens before the answer that must come back too, so that a shift shows even where tokens have no text
_LEAST_REAL = -9000  # servers write -9999 for a value that they lack
_ROUNDING, _MOST_NOISE = 0.01, 1.0  # nats
_NOISE_SAMPLE = 1000
_NOT_LETTERS = regex.compile("[^A-Za-z0-9]+")

_LACKS = "The server's reply lacks the log-probabilities of the answer's tokens"


class OtherTokenizerError(InputError):
    """The served model does not know the tokenizer's special tokens."""


@dataclass(frozen=True)
class Dialect:
    """One way to ask for the scores of a prompt's own tokens."""

    takes_ids: bool
    echoes: bool
    adds_start: bool = False  # it puts the start token before any text, so the template's own is left off


@dataclass(frozen=True)
class _Token:
    """One of a prompt's tokens, as the server gave it back."""

    name: int | str  # its id or its text
    value: float | None
    likeliest: dict[str, float | None] = field(default_factory=dict)


class Scorer:
    """Scores answers, and has them written, after exactly the prompts that a template renders."""

    def __init__(self, connection: Connection, model: str, template: Template, dialect: Dialect) -> None:
        self.connection, self.model, self.template, self.dialect = connection, model, template, dialect
        self.tokenizer = template.tokenizer
        self.trial_score = 0.0  # which tells most models apart
        self._added = self.tokenizer.added_tokens_decoder
        self._latest: list[_Token] = []
        self._differences: deque[float] = deque(maxlen=_NOISE_SAMPLE)

    @classmethod
    def by_trial(cls, connection: Connection, model: str, template: Template) -> "Scorer":
        """Token ids are tried first, since they leave a server nothing to decide. The last failure is raised."""
        for echoes in (False, True):
            try:
                return cls(connection, model, template, Dialect(takes_ids=True, echoes=echoes))._tried()
            except InputError as error:
                if is_outage(error):
                    raise
        return cls(connection, model, template, Dialect(takes_ids=False, echoes=True))._tried()

    @property
    def noise(self) -> float:
        """How far one token's value differs between two readings, as seen where prompts have begun alike."""
        return math.sqrt(fmean(difference**2 for difference in list(self._differences) or [0.0]))

    def scores(self, prompts: Sequence[str], answer: Sequence[int]) -> list[list[float]]:
        """[prompt, token]"""
        replies = self.connection.each("/completions", [self._scoring(prompt, answer) for prompt in prompts])
        pairs = zip(prompts, map(Completion.of, replies), strict=True)
        return [self._read(reply, self.template.ids_of(prompt), answer)[0] for prompt, reply in pairs]

    def written(self, prompts: Sequence[str], limit: int) -> list[tuple[str, bool]]:
        """What the model writes with no sampling, and whether the limit stopped it."""
        replies = self.connection.each("/completions", [self._body(prompt, (), limit) for prompt in prompts])
        choices = [Completion.of(reply).choices[0] for reply in replies]
        return [(choice.text or "", choice.finish_reason == "length") for choice in choices]

    def _scoring(self, prompt: str, answer: Sequence[int]) -> Json:
        asked = {"echo": True, "logprobs": 1} if self.dialect.echoes else {"prompt_logprobs": 0}
        return {**self._body(prompt, answer, 1), **asked}  # to some servers, a limit of 0 is none

    def _body(self, prompt: str, answer: Sequence[int], limit: int) -> Json:
        body, ids = {"model": self.model, "max_tokens": limit, "temperature": 0}, self.template.ids_of(prompt)
        if self.dialect.takes_ids:
            return {**body, "prompt": [*ids, *answer]}
        text = self.template.shown(prompt) + self._text(answer, after=ids)
        added = Counter(self.tokenizer.encode(text, add_special_tokens=False, verbose=False)) - Counter([*ids, *answer])
        refuse_planted([one.content for token in added if (one := self._added.get(token)) and one.special])
        return {**body, "prompt": text.removeprefix(self.tokenizer.bos_token) if self.dialect.adds_start else text}

    def _tried(self) -> "Scorer":
        """Two answers that begin alike must score alike up to the token at which they part, and not there."""
        prompt, tried = self.template.render(TRIAL), []
        ids = self.template.ids_of(prompt)
        for text in _TRIAL_ANSWERS:
            answer = self.template.tokenised(text, prompt).ids
            body = self._scoring(prompt, answer)
            reply = Completion.of(self.connection.ask("/completions", body, is_trial=self.dialect.takes_ids))
            has_one_more = (reply.usage or Usage()).prompt_tokens == len(ids) + len(answer) + 1
            if has_one_more and ids[0] == self.tokenizer.bos_token_id and self.dialect == Dialect(False, True):
                self.dialect = replace(self.dialect, adds_start=True)
                return self._tried()
            values, tokens = self._read(reply, ids, answer)
            self.trial_score += sum(values)
            tried.append(tokens)
        names = [str(token.name) for token in tried[0]]
        for name in (self._added[token].content for token in ids if token in self._added):
            if name in "".join(names) and name not in map(str.strip, names):
                raise OtherTokenizerError(f"{self.model} reads {name} as plain text. Give its own tokenizer.")
        if _is_shifted(*tried):
            raise InputError("The server's log-probabilities are misaligned with their tokens by one place.")
        return self

    def _read(self, reply: Completion, prompt: list[int], answer: Sequence[int]) -> tuple[list[float], list[_Token]]:
        """A value for each of the answer's tokens, and all that the server read."""
        values, tokens = (self._echoed if self.dialect.echoes else self._by_id)(reply, prompt, answer)
        if any(token.value is None for token in tokens[1:]) or not any(token.value for token in tokens):
            raise InputError(f"{_LACKS}: some are null, or all are 0.")
        shared = _shared(self._latest, tokens)
        if self.dialect.echoes and not self.tokenizer.decode([*prompt, *answer]).isascii():
            # Parts of characters come back as nothing, so from there on, tokens that look alike may not be.
            shared = list(takewhile(lambda pair: str(pair[0].name).strip(" \ufffd"), shared))[:-1]
        pairs = [(one.value or 0, other.value or 0) for one, other in shared]
        differences = [one - other for one, other in pairs if min(one, other) > _LEAST_REAL]
        if len(differences) > _LEAD and fmean(map(abs, differences)) > _MOST_NOISE:
            raise ServerError("The server now scores the same tokens quite otherwise. Has its model changed?")
        self._differences.extend(filter(None, differences))  # a server's cache gives zeros, which say nothing
        self._latest = tokens
        return values, tokens

    def _by_id(self, reply: Completion, prompt: list[int], answer: Sequence[int]) -> tuple[list[float], list[_Token]]:
        ids, entries = [*prompt[1:], *answer], reply.choices[0].prompt_logprobs
        if entries is None:
            raise UnsupportedError(f"{_LACKS}.")
        if len(entries) - len(ids) not in (1, 2):  # for the first token, and any that it put before that
            raise InputError(f"{_LACKS}: it has {len(entries):,} for the {len(ids) + 1:,} tokens that were sent.")
        found = [(entry or {}).get(token, Candidate()) for token, entry in zip(ids, entries[-len(ids) :], strict=True)]
        own = found[-len(answer) :]
        if not all(map(self._may_be, answer, (one.decoded_token for one in own))):
            raise InputError(f"{self.model} has other tokens than its tokenizer. Give its own.")
        tokens = [_Token(prompt[0], None), *map(_Token, ids, (one.logprob for one in found))]
        return [_real(one.logprob) for one in own], tokens

    def _echoed(self, reply: Completion, prompt: list[int], answer: Sequence[int]) -> tuple[list[float], list[_Token]]:
        """Aligned from the end, since servers add and drop start tokens. What the model went on to write is cut off."""
        echo = reply.choices[0].logprobs or Echo()
        if not echo.tokens or not echo.token_logprobs:
            raise UnsupportedError(f"{_LACKS}.")
        if len(echo.tokens) != len(echo.token_logprobs):
            raise InputError(f"{_LACKS}: it has {len(echo.token_logprobs):,} for {len(echo.tokens):,} tokens.")
        likeliest = [*(one or {} for one in echo.top_logprobs or ()), *[{}] * len(echo.tokens)]
        tokens = list(map(_Token, echo.tokens, echo.token_logprobs, likeliest))
        letters = iter("".join(echo.tokens))
        sent = self.tokenizer.decode([token for token in [*prompt, *answer] if token not in self._added])
        if not all(letter in letters for letter in _NOT_LETTERS.sub("", sent)):
            raise InputError(f"{_LACKS}, or of the prompt's: it does not repeat all that was sent.")

        lead = list(takewhile(lambda token: token != self.tokenizer.bos_token_id, prompt[: -_LEAD - 1 : -1]))[::-1]
        wanted, written = [*lead, *answer], (reply.usage or Usage()).completion_tokens
        guesses = [tokens[: len(tokens) - count] for count in dict.fromkeys([written or 0, 1, 0])]
        for read in guesses:
            if len(read) >= len(wanted) and all(map(self._may_be, wanted, (one.name for one in read[-len(wanted) :]))):
                return [_real(token.value) for token in read[-len(answer) :]], read
        text = self._text(answer, after=prompt)
        for read in () if self.dialect.takes_ids else guesses:
            if "".join(str(token.name) for token in read).endswith(text):
                return self._regrouped(read, prompt, answer), read
        raise InputError(f"{_LACKS}: other tokens came back. Check that the tokenizer is the model's own.")

    def _regrouped(self, read: Sequence[_Token], prompt: list[int], answer: Sequence[int]) -> list[float]:
        """Where the server cut the same text otherwise, each value goes to our token in which its own begins."""
        text = self._text(answer, after=prompt)
        heads = (self._text(answer[: count + 1], after=prompt) for count in range(len(answer) - 1))
        ends, values, end = [len(os.path.commonprefix([head, text])) for head in heads], [0.0] * len(answer), len(text)
        for token in reversed(read):
            if end <= 0:
                break
            if (start := end - len(str(token.name).lstrip() or str(token.name)[-1:])) < 0:
                raise InputError(f"{_LACKS}: it reads the answer's start as one token with the prompt's end.")
            values[bisect_right(ends, start)] += _real(token.value)
            end -= len(str(token.name))
        return values

    def _may_be(self, token: int, text: int | str | None) -> bool:
        """Servers write a special token as its name or as nothing, and part of a character in many ways."""
        own = self.tokenizer.decode([token])
        forms = {own.strip(), self.tokenizer.convert_ids_to_tokens(token), *([""] if token in self._added else [])}
        return text is None or str(text).strip() in forms or "\ufffd" in own

    def _text(self, ids: Sequence[int], after: Sequence[int]) -> str:
        """Decoded alone, they might lose a leading space."""
        head, whole = (
            self.tokenizer.decode([*after[-_LEAD:], *more], clean_up_tokenization_spaces=False) for more in ((), ids)
        )
        return whole[len(head) :]


def is_outage(error: InputError) -> bool:
    """Whether another kind of request would fail too."""
    return isinstance(error, ServerError) and not isinstance(error, UnsupportedError)


def refuse_planted(names: Sequence[str]) -> None:
    if names:
        raise InputError(
            f"The text holds {quoted(names)}. This server is sent text and not token ids, so it may read that as the "
            "model's special token. Take it out, or use a server that takes token ids, as vLLM does."
        )


def _real(value: float | None) -> float:
    if value is None or not _LEAST_REAL < value <= _ROUNDING:
        raise InputError(f"{_LACKS}: one of them is {'null' if value is None else value}.")
    return value


def _shared(first: Sequence[_Token], second: Sequence[_Token]) -> list[tuple[_Token, _Token]]:
    """The tokens that two prompts begin with."""
    return list(takewhile(lambda pair: pair[0].name == pair[1].name, zip(first, second, strict=False)))


def _is_shifted(first: Sequence[_Token], second: Sequence[_Token]) -> bool:
    """Whether values are those of the next token or of the last one, or were read off the next place's prediction.

    llama-cpp-python does the last of these whenever a prompt does not begin with the start token.
    """
    at = len(_shared(first, second))
    *earlier, before, own, after = (
        abs((one.value or 0) - (other.value or 0)) for one, other in zip(first[: at + 2], second, strict=False)
    )
    noise = max(earlier, default=0)
    allowed = 4 * noise + _ROUNDING
    if before > allowed or (own <= noise and after > allowed):
        return True
    if not first[at].likeliest or not second[at].likeliest.keys() - {second[at].name}:
        return False
    (one, ours), (other, theirs) = (
        max((value or 0, name) for name, value in tokens[at].likeliest.items()) for tokens in (first, second)
    )
    return abs(one - other) > allowed or (ours != theirs and one != other and not noise)
