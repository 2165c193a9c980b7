"""Where a model fails, with no slice given: groups of rows by length, by pattern and by the model's representation.

Among many groups some look bad by chance, so each interval is widened for the number that were searched (Bonferroni).
"""

import warnings
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import stats
from scipy.cluster.vq import kmeans2

from heedmap.attribution.wording import percent
from heedmap.models.batch.found import Group, title_of
from heedmap.models.batch.patterns import Level, Pattern, Seen
from heedmap.models.batch.summary import CONFIDENT

ALPHA = 0.05
_FEWEST_ROWS = 5
_MANY_MORE = 1.5  # times the error rate of the rest
_TAILS = (0.1, 0.25)  # the shortest and the longest rows
_ROWS_PER_CLUSTER, _MOST_CLUSTERS = 25, 12
_SAME_GROUP = 0.7  # the share of its errors that a better group holds
_COMMON = 0.25  # of a cluster's rows, for a trait that names it
_MOST_MARKS, _MOST_GROUPS = 3, 6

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
    rows: Marked,
    with_pattern: Mapping[Pattern, Sequence[int]],
    ranked: int,
    level: Level,
    read: Callable[[], Iterable[Seen]],
) -> tuple[list[Group], int]:
    """The groups, surest first, and the number searched.

    The patterns were picked from `ranked` others partly for being in wrong rows, so all of those count as searched.
    """
    verb = "have" if level.kind != "feature" else "rest on"
    named = {f"Rows that {verb} {title_of(one)}": np.isin(rows.positions, own) for one, own in with_pattern.items()}
    by_length, clusters = dict(_by_length(rows.lengths, level)), list(_clusters(rows.vectors))
    searched = max(ranked, len(named)) + len(by_length) + len(clusters)
    candidates = [*named.items(), *by_length.items(), *(("", mask) for mask in clusters)]
    tested = [(found, mask) for name, mask in candidates if (found := _tested(name, mask, rows, ALPHA / searched))]
    kept: list[tuple[Group, Mask]] = []
    for (_, group), mask in sorted(tested, key=lambda entry: entry[0][0]):
        errors = mask & rows.is_wrong
        if len(kept) < _MOST_GROUPS and all((errors & other).sum() < _SAME_GROUP * errors.sum() for _, other in kept):
            kept.append((group, mask))
    return [one if one.group else _described(one, level, read()) for one, _ in kept], searched


def _tested(name: str, mask: Mask, rows: Marked, alpha: float) -> tuple[float, Group] | None:
    """With its p-value, by Fisher's test, if it stands out. Copies of an input count once."""
    if not _FEWEST_ROWS <= mask.sum() <= len(mask) - _FEWEST_ROWS:
        return None
    rates, sizes = (
        [rows.is_wrong[side].mean() for side in (mask, ~mask)],
        [len(set(rows.keys[side])) for side in (mask, ~mask)],
    )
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


def _by_length(lengths: NDArray[np.int64], level: Level) -> Iterator[tuple[str, Mask]]:
    nouns = {"fragment": "atoms", "word": level.nouns}.get(
        level.kind, "observations" if level.nouns == "variables" else "units"
    )
    for tail in _TAILS if np.ptp(lengths) else ():
        short, long = np.quantile(lengths, [tail, 1 - tail], method="nearest")
        yield f"Rows of up to {short:,} {nouns}", lengths <= short
        yield f"Rows of {long:,} {nouns} or more", lengths >= long


def _clusters(vectors: NDArray[np.float32] | None) -> Iterator[Mask]:
    if vectors is None:
        return
    if (count := min(len(vectors) // _ROWS_PER_CLUSTER, len(np.unique(vectors, axis=0)), _MOST_CLUSTERS)) < 2:
        return
    with warnings.catch_warnings(action="ignore"):  # a cluster may be left empty
        _, found = kmeans2(vectors.astype(float), count, iter=20, minit="++", rng=0)
    yield from (found == cluster for cluster in range(count))


def _described(cluster: Group, level: Level, every_row: Iterable[Seen]) -> Group:
    """A cluster is named by the traits that its rows have far more often than the rest."""
    members, sizes, inside, outside = set(cluster.rows), Counter[bool](), Counter[str](), Counter[str]()
    for row in every_row:
        names, verb = (row.strong, "rest on") if level.kind == "feature" else (row.places, "have")
        traits = [
            f"are predicted “{row.prediction}”",
            *(f"{verb} {title_of(Pattern('word', (one,)))}" for one in names),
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
    return cluster.model_copy(update={"group": f"Rows that the model represents alike, {apart}"})


def _share(part: int, whole: int) -> str:
    return percent(part / whole, rough=True, counted=True)
