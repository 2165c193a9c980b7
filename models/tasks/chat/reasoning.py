"""The reasoning that a model writes before its answer, between marks such as <think> and </think>."""

from heedmap.models.text.spans import Span, trimmed

OPENING, CLOSING = "<think>", "</think>"
MARKS = {OPENING: CLOSING, "<thinking>": "</thinking>", "<reasoning>": "</reasoning>", "[THINK]": "[/THINK]"}


def reasoning_in(text: str) -> tuple[Span, Span] | None:
    """Where the reasoning and the answer are, if there is reasoning. If it never ends, the answer is empty.

    Some templates write the opening mark themselves, so that a reply holds only the closing one, at a line's edge.
    """
    start = len(text) - len(text.lstrip())
    opening = next((mark for mark in MARKS if text.startswith(mark, start)), "")
    is_closed = f"\n{CLOSING}" in text or f"{CLOSING}\n" in text
    if not opening and (not is_closed or OPENING in text):
        return None
    before, closing, _ = text.partition(MARKS.get(opening, CLOSING))
    return trimmed(text, (start + len(opening), len(before))), trimmed(text, (len(before + closing), len(text)))


def apart(text: str) -> tuple[str, str]:
    """The reasoning, which may be empty, and the answer."""
    if (found := reasoning_in(text)) is None:
        return "", text
    reasoning, answer = found
    return text[slice(*reasoning)], text[slice(*answer)]
