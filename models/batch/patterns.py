"""Proposing patterns: what is in the evidence of a batch's rows more often than its frequency would give.

A proposal is only a suspicion, which `findings` then tests on other rows. Nothing here runs the model.
"""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import combinations
from typing import Literal, NamedTuple

from heedmap.attribution.errors import InputError
from heedmap.attribution.explanation import Explanation
from heedmap.models.batch.folder import Row
from heedmap.models.batch.scoring import IN_QUESTION, IN_SECOND, Scoring
from heedmap.models.data.graphs.molecules import fragments_of, parse_smiles

Kind = Literal["word", "phrase", "ordered pair", "pair", "feature", "fragment"]

_MOST_SINGLES, _MOST_COMPOUNDS = 12, 4
_FEWEST_ROWS = 2  # with a pattern in their evidence
_MOST_STRONG, _STRONG = 4, 0.5  # the second is a share of a row's largest value
_WRONG_WEIGHT = 3
_LONGEST_PHRASE = 8
_MOST_PAIRS = 30  # looked at, since all the pairs of one phrase give the same pattern
_NEARLY_ALL = 0.8
_JOINS: Mapping[Kind, str] = {"ordered pair": " … ", "pair": " + "}


class Pattern(NamedTuple):
    """A word, a feature or a fragment, or several words: in a row, one somewhere after the other, or in any order."""

    kind: Kind
    parts: tuple[str, ...]
    gaps: tuple[str, ...] = ()  # between a phrase's words, once a text has shown how it is written

    @property
    def where(self) -> str:
        """What all its parts end in, if they are of a text other than the main one."""
        ends = set(map(where_in, self.parts))
        return ends.pop() if len(ends) == 1 else ""

    @property
    def name(self) -> str:
        gaps = ["", *(self.gaps or [_JOINS.get(self.kind, " ")] * (len(self.parts) - 1))]
        return (
            "".join(gap + one.removesuffix(self.where) for gap, one in zip(gaps, self.parts, strict=False)) + self.where
        )

    @property
    def title(self) -> str:
        """As a sentence calls it."""
        if "pair" in self.kind:
            return (" with " if self.kind == "pair" else " before ").join(
                Pattern("word", (one,)).title for one in self.parts
            )
        return f"“{self.name.removesuffix(self.where)}”" + (self.where and f" in the {self.where.strip(' ()')}")


@dataclass(frozen=True)
class Level:
    """What the patterns of a batch are made of, and how they are removed."""

    kind: Kind
    nouns: str
    retypes: bool  # the text is edited and predicted again, so words can be added too
    features: Sequence[str] = ()  # of a module that was explained by position, where its features are wanted instead
    tolerance: float | None = None  # a regression's value has changed, or is wrong, if it is further off than this
    cased: frozenset[str] = frozenset()  # spellings that are not pooled with their lower case, as "US" is not "us"

    @classmethod
    def of(cls, result: Explanation, scoring: Scoring, tolerance: float | None) -> "Level":
        """From any one of its results."""
        grids, settings = result.context.get("grids", {}) if result.task == "module" else {}, result.settings
        if settings.get("over") == "positions" and any(len(grid["features"]) > 1 for grid in grids.values()):
            features = [name for grid in grids.values() for name in grid["features"]]
            return cls("feature", "features", False, features, tolerance)
        if "smiles" in result.context and result.units[0].kind == "node":
            return cls("fragment", "fragments", False, (), tolerance)
        if grids or "start" not in result.units[0].details:
            return cls("feature", scoring.nouns_in(result), False, (), tolerance)
        return cls("word", scoring.nouns_in(result), bool(scoring.editable(result)), (), tolerance)

    def names(self, row: Row) -> list[str | None]:
        """For each unit, what it is pooled under. One that is never removed, or has nothing to remove, has None."""
        absent = set(row.get("at_baseline") or ())
        if self.features:
            return [None if name in absent else name for name in self.features]
        names = [
            label + name.removeprefix(label.lower()) if name and label in self.cased else name
            for label, name in zip(row["units"], row["features"], strict=True)
        ]
        if self.kind == "fragment":
            with suppress(InputError):  # a very long SMILES string is stored cut short
                fragments = _fragments(row["input"])
                names = list(fragments) if len(fragments) == len(names) else names
        unmeasured = (unit for unit, value in enumerate(row["values"]) if value is None)  # all that 0.1 says of it
        for unit in unmeasured if row.get("protected") is None else row["protected"]:
            names[unit] = None
        return [None if name in absent else name for name in names]


@dataclass(frozen=True, eq=False)
class Seen:
    """A row as the search sees it."""

    position: int
    key: int  # the same for copies of an input, and otherwise as good as random
    prediction: str
    confidence: float | None
    is_wrong: bool | None
    labels: Sequence[str]
    names: Sequence[str | None]
    sizes: Sequence[float]  # each unit's value, signed
    evidence: Sequence[int] = ()  # the units of a confirmed explanation

    @classmethod
    def of(cls, row: Row, level: Level) -> "Seen":
        # Inputs that are numbers have the same units, and only their scores tell them apart.
        content = repr((row["units"], level.kind == "feature" and f"{row['score']:.4g}"))
        key = int.from_bytes(hashlib.blake2b(content.encode(), digest_size=7).digest())
        is_wrong = None if row["correct"] is None else not row["correct"]
        if level.tolerance is not None and row.get("absolute_error") is not None:
            is_wrong = row["absolute_error"] > level.tolerance
        names, sizes = level.names(row), [value or 0.0 for value in row["values"]]
        if level.features:
            sizes = [0.0] * len(names)
        labels = row.get("evidence") or () if row["verdict"] == "pass" and not level.features else ()
        evidence = [unit for unit, label in enumerate(row["units"]) if label in labels]
        return cls(
            row["position"], key, row["prediction"], row["confidence"], is_wrong, row["units"], names, sizes, evidence
        )

    @property
    def proposes(self) -> bool:
        """The other half of the rows is held out for the test."""
        return self.key % 2 == 0

    @cached_property
    def places(self) -> Mapping[str, list[int]]:
        """The units under each name."""
        places = defaultdict[str, list[int]](list)
        for unit, name in enumerate(self.names):
            if name is not None:
                places[name].append(unit)
        return dict(places)

    @cached_property
    def strong(self) -> list[str]:
        """The names in its evidence, which misses those that only back another up, and with the largest values."""
        sizes = {name: abs(sum(self.sizes[unit] for unit in units)) for name, units in self.places.items()}
        found, least = {self.names[unit] for unit in self.evidence}, _STRONG * max(sizes.values(), default=0)
        strong = (name for name, size in sizes.items() if name in found or (size and size >= least))
        return sorted(strong, key=lambda name: -sizes[name])[:_MOST_STRONG]

    def strongest(self, name: str) -> int:
        return max(self.places[name], key=lambda unit: abs(self.sizes[unit]))

    def chance(self, name: str) -> float:
        """That of a name being strong, if strength fell on units at random."""
        return min(len(self.strong) * len(self.places[name]) / sum(map(len, self.places.values())), 1)

    def units_of(self, pattern: Pattern) -> list[int]:
        """Empty unless the row has the pattern."""
        if not all(part in self.places for part in pattern.parts):
            return []
        first, last, length = self.places[pattern.parts[0]], self.places[pattern.parts[-1]], len(pattern.parts)
        if pattern.kind == "phrase":
            starts = (start for start in first if tuple(self.names[start : start + length]) == pattern.parts)
            return sorted({unit for start in starts for unit in range(start, start + length)})
        return [] if pattern.kind == "ordered pair" and first[0] > last[-1] else sorted({*first, *last})


def where_in(name: str) -> str:
    """What a name ends in to say which text it is of. The main text's have no such ending."""
    return next((end for end in (IN_QUESTION, IN_SECOND) if name.endswith(end)), "")


def cased_spellings(rows: Sequence[Seen]) -> frozenset[str]:
    """Those with capitals that are often strong, where the word's other spellings are common and hardly ever are."""
    met, strong = (defaultdict[str, Counter[str]](Counter) for _ in range(2))
    for row in rows:
        for name, units in row.places.items():
            met[name].update({row.labels[unit] for unit in units})
        for name in row.strong:
            strong[name][row.labels[row.strongest(name)]] += 1

    def stands_apart(spelling: str, strong: Counter[str], met: Counter[str]) -> bool:
        own, others = strong[spelling] / met[spelling], met.total() - met[spelling]
        is_common = min(strong[spelling], others) > _FEWEST_ROWS
        return is_common and (strong.total() - strong[spelling]) / others < (1 - _NEARLY_ALL) * own

    spellings = ((one, name) for name in strong for one in strong[name] if not name.startswith(one))
    return frozenset(one for one, name in spellings if stands_apart(one, strong[name], met[name]))


def proposed(rows: Sequence[Seen], level: Level) -> tuple[list[Pattern], int]:
    """The likeliest patterns, and how many they were chosen from.

    A pattern's excess is the number of rows in whose evidence it is, less the number to expect from how often it
    occurs. Wrong rows count threefold.
    """
    singles = _excesses(rows, ((name,) for row in rows for name in row.strong))
    # Features are few, and one that is no more than its share of the evidence may still decide many rows.
    least = -math.inf if level.kind == "feature" else 0
    patterns = [Pattern(level.kind, parts) for parts in _leading(singles, _MOST_SINGLES, least)]
    if not level.retypes:  # only adding its words one by one can show that a pair is more than they are
        return patterns, len(singles)
    pairs = _excesses(rows, (pair for row in rows for pair in combinations(sorted(row.strong), 2)))
    compounds = dict.fromkeys(form for pair in _leading(pairs, _MOST_PAIRS) for form in _forms(pair, rows))
    return [*patterns, *list(compounds)[:_MOST_COMPOUNDS]], len(singles) + len(pairs)


@lru_cache(maxsize=2_000)  # a batch is read several times over
def _fragments(smiles: str) -> list[str]:
    return fragments_of(parse_smiles(smiles))


def _excesses(rows: Sequence[Seen], strong: Iterable[tuple[str, ...]]) -> dict[tuple[str, ...], float]:
    excesses = {parts: 0.0 for parts, count in Counter(strong).items() if count >= _FEWEST_ROWS}
    by_first = defaultdict[str, list[tuple[str, ...]]](list)
    for parts in excesses:
        by_first[parts[0]].append(parts)
    for row in rows:
        chances = {name: row.chance(name) for name in row.places}
        for parts in (parts for name in chances for parts in by_first.get(name, ()) if parts[-1] in chances):
            expected = chances[parts[0]] * (chances[parts[1]] if parts[1:] else 1)
            is_strong = all(part in row.strong for part in parts)
            excesses[parts] += (_WRONG_WEIGHT if row.is_wrong else 1) * (is_strong - expected)
    return excesses


def _leading(excesses: Mapping[tuple[str, ...], float], count: int, least: float = 0) -> list[tuple[str, ...]]:
    return sorted((parts for parts in excesses if excesses[parts] > least), key=lambda parts: -excesses[parts])[:count]


def _forms(pair: tuple[str, ...], rows: Sequence[Seen]) -> list[Pattern]:
    """How two words stand in the rows where both are strong: as one phrase, in an order that matters, or anyhow."""
    spans, inner = (Counter[tuple[str | None, ...]]() for _ in range(2))
    predictions = defaultdict[tuple[str, ...], Counter[str]](Counter)
    for row in (row for row in rows if set(pair) <= set(row.strong)):
        first, last = sorted(map(row.strongest, pair))
        predictions[pair if row.names[first] == pair[0] else pair[::-1]][row.prediction] += 1
        least = _STRONG * min(abs(row.sizes[first]), abs(row.sizes[last]))
        weak = [unit for unit, size in enumerate(row.sizes) if abs(size) <= least or not row.names[unit]]
        start = max((unit + 1 for unit in weak if unit < first), default=0)  # strong neighbours are of the phrase too
        spans[tuple(row.names[start : min((unit for unit in weak if unit > last), default=len(row.names))])] += 1
        inner[tuple(row.names[first : last + 1])] += 1
    (span, count), (whole, times) = inner.most_common(1)[0], spans.most_common(1)[0]
    span = whole if 2 * times > spans.total() and len(whole) <= _LONGEST_PHRASE else span
    if len(span) <= _LONGEST_PHRASE and all(span) and count >= _NEARLY_ALL * spans.total():
        return [Pattern("phrase", tuple(map(str, span)))]
    usual = {order: said for order, said in predictions.items() if said.total() >= (1 - _NEARLY_ALL) * spans.total()}
    if len(usual) == 2 and len({said.most_common(1)[0][0] for said in usual.values()}) == 1:
        return [Pattern("pair", pair)]
    return [Pattern("ordered pair", order) for order in usual]
