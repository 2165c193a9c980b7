"""Finding where a table starts among a file's first rows, and what its header calls the columns."""

import re
from collections import Counter
from collections.abc import Callable, Sequence

_COMPANION = re.compile(r"(units?|uom|flag|range|comments?|notes?)(\.\d+)?", re.IGNORECASE)  # pandas numbers repeats


def named_row(top: list[list[str]], matches: Callable[[list[str]], int]) -> int | None:
    """The row with most of the expected names. Of a header in two tiers, it is the lower and fuller one."""
    scores = [matches(cells) for cells in top]
    if not max(scores):
        return None
    place = scores.index(max(scores))
    for lower, score in zip(top[place + 1 :], scores[place + 1 :], strict=True):
        upper = top[place]
        shares_a_name = any(above and above == below for above, below in zip(upper, lower, strict=False))
        if score < scores[place] or not shares_a_name or sum(map(bool, lower)) <= sum(map(bool, upper)):
            break
        place += 1
    return place


def first_full_row(top: list[list[str]], has_header: bool) -> int:
    """Where the table starts. A title fills one cell, or fewer than the header under it."""
    filled = [sum(map(bool, cells)) for cells in top]
    usual = sorted(filled)[len(filled) // 2]
    least = max(usual - 1, min(usual, 2)) if has_header else min(usual, 2)  # a header may leave its first cell empty
    return next(at for at, count in enumerate(filled) if count >= least)


def counts_columns(cells: Sequence[str]) -> bool:
    """Whether these are the names that a program gives to nameless columns: `0,1`, `V1,V2` or `_c0,_c1`."""
    stem = cells[0][:-1]
    if not re.fullmatch(r"(?i)|[vx]|_?c|(col|column|field|var)[ _]?", stem):
        return False
    return any(list(cells) == [f"{stem}{start + at}" for at in range(len(cells))] for start in {0, int(bool(stem))})


def with_companions_named(header: list[str]) -> list[str]:
    """`Glucose, Units, Sodium, Units`: a header that recurs beside other columns takes the name on its left."""
    words = [match[1].casefold() if (match := _COMPANION.fullmatch(name)) else "" for name in header]
    counts, owner, names = Counter(words), "", []
    for name, word in zip(header, words, strict=True):
        owner = owner if word else name
        names.append(f"{owner} {name[: len(word)]}" if word and counts[word] > 1 and owner else name)
    return names
