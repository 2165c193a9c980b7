"""Finding where a table starts among a file's first rows."""

from collections.abc import Callable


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
