"""Between text and a Hugging Face tokenizer's tokens, keeping each token's place in the text."""

import os.path
from collections.abc import Sequence
from typing import Any

from heedmap.models.tasks.generate.writer import Tokenised
from heedmap.models.text.spans import Span

WORD_STARTS = ("▁", "Ġ")  # how SentencePiece and byte BPE write the space before a word


def tokenised(tokenizer: Any, text: str, *, target: bool = False, special: bool = True) -> Tokenised:
    """Names of special tokens in the text stay text. A tokenizer with no offsets, as Marian's, is matched by search."""
    found = tokenizer(
        **{"text_target" if target else "text": text},
        add_special_tokens=special,
        split_special_tokens=True,
        return_special_tokens_mask=True,
        return_offsets_mapping=tokenizer.is_fast,
        verbose=False,
    )
    ids, added = found["input_ids"], found["special_tokens_mask"]
    offsets = found["offset_mapping"] if tokenizer.is_fast else _searched(tokenizer, text, ids, added)
    spans = [None if is_added else _covering(text, *span) for span, is_added in zip(offsets, added, strict=True)]
    # GPT-2 calls its end token "unknown", though it can write every byte.
    unknown_id = tokenizer.unk_token_id if tokenizer.unk_token_id != tokenizer.eos_token_id else None
    return Tokenised(text, ids, spans, [at for at, token in enumerate(ids) if token == unknown_id and spans[at]])


def continuation(tokenizer: Any, text: str, source: Tokenised) -> Tokenised:
    """Text that follows a prompt. One that opens with a word is taken to start a new word."""
    lead = source.text + " " * (text[0].isalnum() and not source.text[-1].isspace())
    whole = tokenised(tokenizer, lead + text)
    first = len(source.ids)
    if list(whole.ids[:first]) != list(source.ids) or len(whole.ids) == first:  # a token straddles the join
        return tokenised(tokenizer, text, special=False)
    spans = [span and _covering(text, span[0] - len(lead), span[1] - len(lead)) for span in whole.spans[first:]]
    return Tokenised(text, whole.ids[first:], spans, [at - first for at in whole.unknown if at >= first])


def spelled(tokenizer: Any, ids: Sequence[int]) -> Tokenised:
    """Each token gets the text that it adds. Part of a character gets the character that it helps to write."""
    text, *heads = (
        tokenizer.decode(ids[:count], skip_special_tokens=True) for count in (len(ids), *range(1, len(ids) + 1))
    )
    spans: list[Span | None] = []
    start = 0
    for token, head in zip(ids, heads, strict=True):
        end = max(start, len(os.path.commonprefix([head, text])))
        is_silent = end == start and token in tokenizer.all_special_ids
        spans.append(None if is_silent or not text else _covering(text, start, end))
        start = end
    return Tokenised(text, ids, spans)


def rival(tokenizer: Any, text: str, instead_of: int) -> list[int]:
    """`text` starts a word if the token that it replaces does, and otherwise carries one on if it can."""
    piece, text = _piece(tokenizer, instead_of), text.strip()
    starts_word = piece.startswith(WORD_STARTS)
    if text in tokenizer.all_special_tokens:
        return [tokenizer.convert_tokens_to_ids(text)]
    if not starts_word and instead_of not in tokenizer.all_special_ids:
        joined = tokenizer.get_vocab().get("##" * piece.startswith("##") + text)
        if joined is not None:
            return [joined]
    return list(tokenised(tokenizer, " " * piece.startswith("Ġ") + text, target=True, special=False).ids)


def label(tokenizer: Any, token: int) -> str:
    """A token as a person reads it, with white space made visible where it is all there is."""
    text = tokenizer.decode([token])
    if "\ufffd" in text:  # part of a character
        return _piece(tokenizer, token)
    return text.strip() or text.replace("\n", "↵").strip() or "␣"


def _piece(tokenizer: Any, token: int) -> str:
    return tokenizer.convert_ids_to_tokens(token) or ""  # a model's table may be longer than its tokenizer's


def _covering(text: str, start: int, end: int) -> Span:
    """At least one character, inside the text."""
    start = min(max(start, 0), len(text) - 1)
    return start, max(end, start + 1)


def _searched(tokenizer: Any, text: str, ids: Sequence[int], added: Sequence[int]) -> list[Span]:
    """Pieces are looked for in order. Those that normalising has changed share the text up to the next one found."""
    spans: list[Span] = []
    waiting = at = 0
    for token, is_added in zip(ids, added, strict=True):
        piece = _piece(tokenizer, token).lstrip("".join(WORD_STARTS))
        start = text.find(piece, at) if piece and not is_added else -1
        if start < 0 or (not waiting and text[at:start].strip()):
            waiting += 1
            continue
        spans += [(at, start)] * waiting + [(start, start + len(piece))]
        waiting, at = 0, start + len(piece)
    return spans + [(at, len(text))] * waiting
