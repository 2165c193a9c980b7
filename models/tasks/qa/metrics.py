"""Exact match and F1, as SQuAD defines them (Rajpurkar et al. 2016)."""

import re
import string
from collections import Counter
from collections.abc import Sequence

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)


def exact_match(answer: str, truths: Sequence[str]) -> float:
    """1 or 0. With no truths, the right answer is the empty one."""
    return max(float(_words(answer) == _words(truth)) for truth in truths or [""])


def f1(answer: str, truths: Sequence[str]) -> float:
    """Word overlap with the closest truth, from 0 to 1."""
    return max(_overlap(_words(answer), _words(truth)) for truth in truths or [""])


def holds_answer(answer: str, truths: Sequence[str]) -> bool:
    """Whether some truth's words are in an answer that may be a whole sentence, in order and unbroken."""
    return any(f" {' '.join(_words(truth))} " in f" {' '.join(_words(answer))} " for truth in truths)


def _words(text: str) -> list[str]:
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_NO_PUNCTUATION)).split()


def _overlap(found: list[str], truth: list[str]) -> float:
    if not found or not truth:
        return float(found == truth)
    return 2 * (Counter(found) & Counter(truth)).total() / (len(found) + len(truth))
