"""Where a model fails, with no slice given: groups of rows by length, by pattern and by the model's representation.

Among many groups some look bad by chance, so each interval is widened for the number that were searched (Bonferroni).
"""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.cluster.vq import kmeans2

from heedmap.attribution.wording import percent
from heedmap.models.batch.found import ALPHA, Group
from heedmap.models.batch.patterns import Level, Pattern, Seen
from heedmap.models.batch.summary import CONFIDENT

_FEWEST_ROWS = 5
_MANY_MORE = 1.5  # times the error rate of the rest
_TAILS = (0.1, 0.25)  # of the rows, at each end
_ROWS_PER_CLUSTER, _MOST_CLUSTERS = 25, 12
_SAME_GROUP = 0.7  # the share of its errors that a better group holds
_COMMON = 0.25  # of a cluster's rows, for a trait that names it
_MOST_MARKS, _MOST_GROUPS, _MOST_IN_ERRORS = 3, 6, 30

Mask = NDArray[np.bool_]


@dataclass(frozen=True)
class Marked:
    """The rows that have a label, as arrays."""

    positions: NDArray[np.int64]
    keys: NDArray[np.int64]
    is_wrong: Mask
    lengths: NDArray[np.int64]
    vectors: NDArray[np.float32] | None  # [row, width], if every row has one


def failing_groups(
    rows: Marked, named: Mapping[str, Mask], unnamed: int, level: Level, read: Callable[[], Iterable[Seen]]
) -> tuple[list[Group], int]:
    """The groups, surest first, and the number searched.

    `named` are the groups by pattern. Those were picked partly for being in wrong rows, so the `unnamed` ones that lost
    to them count as searched too.
    """
    nouns = {"fragment": "atoms", "word": level.nouns}.get(level.kind, "units")
    by_length = tails(rows.lengths, f"Rows of up to {{}} {nouns}", f"Rows of {{}} {nouns} or more")
    candidates = [*named.items(), *by_length.items(), *(("", mask) for mask in _clusters(rows.vectors))]
    searched = len(candidates) + unnamed
    tested = [(*found, mask) for name, mask in candidates if (found := _tested(name, mask, rows, ALPHA / searched))]
    kept: list[tuple[float, Group, Mask]] = []
    # A group with a name of its own says more than a cluster, which must be far surer to take its place.
    for entry in sorted(tested, key=lambda entry: entry[0] if entry[1].group else entry[0] ** 0.5):
        errors = entry[2] & rows.is_wrong
        if len(kept) < _MOST_GROUPS and all((errors & other).sum() < _SAME_GROUP * errors.sum() for *_, other in kept):
            kept.append(entry)
    groups, openings = (
        [one for _, one, _ in sorted(kept, key=lambda entry: entry[0])],
        chain(["Rows"], repeat("Other rows")),
    )
    return [one if one.group else _described(one, next(openings), level, read()) for one in groups], searched


def commonest_in_errors(rows: Iterable[Seen], level: Level) -> tuple[list[Pattern], int]:
    """The words or fragments that most mark the wrong rows, in the evidence or not, and how many they were chosen from.

    A group is no experiment, so all the rows may propose one.
    """
    sizes, met, wrong = Counter[bool](), Counter[str](), Counter[str]()
    for row in rows:
        if row.is_wrong is not None:
            sizes[row.is_wrong] += 1
            met.update(row.places.keys())
            wrong.update(row.places.keys() if row.is_wrong else ())
    names = [name for name, count in met.items() if count >= _FEWEST_ROWS]
    counts, errors = (np.array([one[name] for name in names]) for one in (met, wrong))
    chances = stats.hypergeom.logsf(errors - 1, sizes.total(), sizes[True], counts)
    leading = np.argsort(chances, kind="stable")[:_MOST_IN_ERRORS]
    return [Pattern(level.kind, (names[at],)) for at in leading], len(names)


def tails(numbers: NDArray[Any], low: str, high: str) -> dict[str, Mask]:
    """The rows at each end, under those names with the bound in place of their last {}. A row may have NaN."""
    known, groups = numbers[~np.isnan(numbers)], {}
    for tail in _TAILS if len(known) and np.ptp(known) else ():
        least, most = np.quantile(known, [tail, 1 - tail], method="nearest")
        for name, bound, mask in ((low, least, numbers <= least), (high, most, numbers >= most)):
            groups[f"{bound:,.4g}".join(name.rsplit("{}", 1))] = mask
    return groups


def _tested(name: str, mask: Mask, rows: Marked, alpha: float) -> tuple[float, Group] | None:
    """With its p-value, by Fisher's test, if it stands out. Copies of an input count once."""
    if not _FEWEST_ROWS <= mask.sum() <= len(mask) - _FEWEST_ROWS:
        return None
    rates = [rows.is_wrong[side].mean() for side in (mask, ~mask)]
    sizes = [len(set(rows.keys[side])) for side in (mask, ~mask)]
    table = [[round(rate * size), size - round(rate * size)] for rate, size in zip(rates, sizes, strict=True)]
    p_value = stats.fisher_exact(table, alternative="greater").pvalue
    if p_value > alpha / 2 or rates[0] < _MANY_MORE * rates[1]:
        return None
    low, high = stats.binomtest(table[0][0], sizes[0]).proportion_ci(1 - alpha)
    group = Group(
        group=name,
        rows=rows.positions[mask].tolist(),
        wrong=int(rows.is_wrong[mask].sum()),
        low=float(low),
        high=float(high),
        rate_elsewhere=float(rates[1]),
    )
    return p_value, group


def _clusters(vectors: NDArray[np.float32] | None) -> Iterator[Mask]:
    if vectors is None:
        return
    if (count := min(len(vectors) // _ROWS_PER_CLUSTER, len(np.unique(vectors, axis=0)), _MOST_CLUSTERS)) < 2:
        return
    with warnings.catch_warnings(action="ignore"):  # a cluster may be left empty
        _, found = kmeans2(vectors.astype(float), count, iter=20, minit="++", rng=0)
    yield from (found == cluster for cluster in range(count))


def _described(cluster: Group, opening: str, level: Level, every_row: Iterable[Seen]) -> Group:
    """A cluster is named by the traits that its rows have far more often than the rest."""
    members, sizes, inside, outside = set(cluster.rows), Counter[bool](), Counter[str](), Counter[str]()
    for row in every_row:
        names, verb = (row.strong, "rest on") if level.kind == "feature" else (row.places, "have")
        traits = [
            f"are predicted “{row.prediction}”",
            *(f"{verb} {Pattern('word', (one,)).title}" for one in names),
        ]
        traits += [f"are under {CONFIDENT:.0%} sure"] * ((row.confidence or 1) < CONFIDENT)
        sizes[row.position in members] += 1
        (inside if row.position in members else outside).update(traits)
    chances = {
        trait: stats.hypergeom.logsf(count - 1, sizes.total(), count + outside[trait], sizes[True])
        for trait, count in inside.items()
        if count >= _COMMON * sizes[True]
    }
    marks = sorted((one for one in chances if chances[one] < np.log(ALPHA / len(inside))), key=chances.__getitem__)
    told = [
        f"{_share(inside[one], sizes[True])} {one} ({_share(outside[one], sizes[False])} elsewhere)"
        for one in marks[:_MOST_MARKS]
    ]
    apart = f"of which {', '.join(told)}" if told else f"with no {level.nouns} that set them apart"
    return cluster.model_copy(update={"group": f"{opening} that the model represents alike, {apart}"})


def _share(part: int, whole: int) -> str:
    return percent(part / whole, rough=True, counted=True)
