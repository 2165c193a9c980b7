"""A tokenizer's pieces as a person reads them."""

from typing import Any

SPACE_MARKS = ("▁", "Ġ")  # how SentencePiece and byte BPE write the space before a word
JOINED = "·"  # before a piece that has no space before it

_VISIBLE = str.maketrans({" ": "␣", "\n": "↵", "\r": "␍", "\t": "⇥"})


def readable(tokenizer: Any, piece: str) -> str:
    """For a vocabulary that marks spaces: "Ġqueen" is "queen", "ing" is "·ing", "ĠcafÃ©" is "café" and "Ġ," is "␣,"."""
    text = tokenizer.convert_tokens_to_string([piece])
    spaced = piece.startswith(SPACE_MARKS)
    text = text.removeprefix(" ") if spaced else text
    if text[:1].isalnum():
        return text if spaced else JOINED + text
    return (f" {text}" if spaced else text).translate(_VISIBLE) or piece
