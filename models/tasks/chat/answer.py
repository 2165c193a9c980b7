"""An answer's tokens, and the parts of it that are explained."""

from bisect import bisect_right
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import compress
from typing import Any

import torch
from torch import Tensor

from heedmap.attribution.errors import InputError, require_whole
from heedmap.models.backbones.hugging_face import tokens
from heedmap.models.tasks.chat.conversation import sentences_of
from heedmap.models.text.spans import Span, trimmed


@dataclass(frozen=True)
class Answer:
    text: str
    ids: Sequence[int]  # with no end token
    spans: Sequence[Span | None]  # each token's characters; a special token has none

    @classmethod
    def written(cls, tokenizer: Any, ids: Sequence[int]) -> "Answer":
        spelled = tokens.spelled(tokenizer, ids)
        return cls(spelled.text, ids, [(token.start, token.end) if token else None for token in spelled.tokens])

    @classmethod
    def given(cls, tokenizer: Any, text: str, prompt: str) -> "Answer":
        read = tokens.continuation(tokenizer, text, prompt)
        return cls(text, read.ids, [(token.start, token.end) if token else None for token in read.tokens])

    def parts(self, span: Any) -> tuple[list[Span], Tensor]:
        """Its sentences, or the one span, and [token, part] booleans that say which tokens spell each."""
        if span is None:
            parts = sentences_of(self.text)
            ends = [end for _, end in parts[:-1]]
            # A token of white space belongs to the sentence after it, so that the parts add up to the whole.
            owners = [-1 if own is None else bisect_right(ends, trimmed(self.text, own)[0]) for own in self.spans]
            spelling = torch.tensor(owners)[:, None] == torch.arange(len(parts))
        else:
            start, end = self._checked(span)
            inside = [own is not None and own[0] < end and start < own[1] for own in self.spans]
            # A token is scored whole, so the part is widened to name all that is scored.
            edges = [start, end, *(edge for own in compress(self.spans, inside) for edge in own or ())]
            parts, spelling = [trimmed(self.text, (min(edges), max(edges)))], torch.tensor(inside)[:, None]
        spelled = spelling.any(dim=0)
        if not spelled.any():
            raise InputError("The model's tokenizer finds nothing to read in that part of the answer.")
        return [part for part, has_tokens in zip(parts, spelled, strict=True) if has_tokens], spelling[:, spelled]

    def _checked(self, span: Any) -> Span:
        if not isinstance(span, list | tuple) or len(span) != 2:
            raise InputError(f"span must be [start, end], in characters of the answer, not {span!r}.")
        require_whole("The span's start", span[0], 0, len(self.text) - 1)
        require_whole("The span's end", span[1], span[0] + 1, len(self.text))
        start, end = trimmed(self.text, (int(span[0]), int(span[1])))  # or a space would bring in the next word
        if start == end:
            raise InputError("The span holds only white space. Choose some words of the answer.")
        return start, end
