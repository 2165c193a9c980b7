"""Recognising attention heads of a plain kind, from their weights on one input."""

import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

MAJORITY = 0.5  # of a row's weight, on average over the rows in which the pattern can show
FEWEST_TOKENS = 5  # with fewer, even attention under a causal mask looks like a pattern
FEWEST_REPEATS = 3
_SPECIAL = re.compile(r"\[[A-Z]+\]|<.+>")

Pattern = NDArray[np.bool_]  # [query, key]


def patterns_in(tokens: Sequence[str], units: Sequence[int]) -> dict[str, Pattern]:
    """Where each kind of head looks here. Induction comes first, since such heads rest on the first token."""
    count = len(tokens)
    if count < FEWEST_TOKENS:
        return {}
    is_first = np.arange(count) == 0
    is_special = [unit < 0 and bool(_SPECIAL.fullmatch(token)) for token, unit in zip(tokens, units, strict=True)]
    after_first = ~is_first[:, None]
    return {
        "induction": _after_earlier_copies(tokens),
        "previous token": np.eye(count, k=-1, dtype=bool),
        "same token": np.eye(count, dtype=bool) & after_first,
        "first token": is_first & after_first,
        "separator": is_special & ~is_first & after_first,
    }


def kind_of(weights: NDArray[np.floating[Any]], patterns: dict[str, Pattern]) -> str:
    """The first pattern that holds most of a head's `weights` [query, key], or "" for none."""
    for kind, pattern in patterns.items():
        rows = np.count_nonzero(pattern.any(axis=1))
        if rows >= FEWEST_REPEATS and weights[pattern].sum() > MAJORITY * rows:
            return kind
    return ""


def _after_earlier_copies(tokens: Sequence[str]) -> Pattern:
    """In "A B ... A", the second A looks at B. Cells that a plainer pattern would also explain are left out."""
    pattern = np.zeros((len(tokens), len(tokens)), dtype=bool)
    followers: dict[str, list[int]] = defaultdict(list)
    for position, token in enumerate(tokens):
        pattern[position, [follower for follower in followers[token] if follower < position - 1]] = True
        followers[token].append(position + 1)
    return pattern
