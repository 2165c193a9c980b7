"""How well a table's cosines agree with rated pairs of words, such as WordSim-353."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.stats import spearmanr

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.source import Source
from heedmap.models.data.files.tables import read_table
from heedmap.models.embeddings.vectors import WordVectors

MAX_PAIRS = 100_000
FIRST, SECOND = ("word1", "first"), ("word2", "second")
RATING = ("score", "similarity", "rating", "human (mean)", "simlex999")


@dataclass(frozen=True)
class Pair:
    first: str
    second: str
    rating: float


@dataclass(frozen=True)
class Agreement:
    spearman: float
    covered: Sequence[Pair]  # the pairs whose words both have entries
    cosines: Sequence[float]
    pairs: int


def read_pairs(source: Source) -> list[Pair]:
    """Columns `word1`, `word2` and `score`, or three columns in that order with no header."""
    table = read_table(source, expect=(*FIRST, *SECOND), header="optional", max_rows=MAX_PAIRS)
    columns = [table.require(*names) for names in (FIRST, SECOND, RATING)] if table.has_header else table.columns
    if len(columns) != 3:
        raise InputError(f"{table.name} needs the columns word1, word2 and score. Name them in its first row.")
    rows = zip(table.text(columns[0]), table.text(columns[1]), table.numbers(columns[2]).tolist(), strict=True)
    pairs = [Pair(*row) for row in rows]
    for at, pair in enumerate(pairs):
        if not pair.first or not pair.second or np.isnan(pair.rating):
            raise InputError(f"{table.where(at)} lacks a word or its score. Mend or remove it.")
    return pairs


def agreement(table: WordVectors, pairs: Sequence[Pair]) -> Agreement:
    """Spearman's correlation between cosines and ratings, over the pairs that the table covers."""
    entries = [(pair, table.find(pair.first), table.find(pair.second)) for pair in pairs]
    known = [(pair, first, second) for pair, first, second in entries if first is not None and second is not None]
    cosines = [float(table.directions[first] @ table.directions[second]) for _, first, second in known]
    ratings = [pair.rating for pair, _, _ in known]
    if len(known) < 3 or len(set(ratings)) < 2 or len(set(cosines)) < 2:
        raise InputError(
            f"{table.name} covers {len(known):,} of the {len(pairs):,} pairs, and these give no ranking to compare. "
            "Use more pairs, or a larger table."
        )
    return Agreement(float(spearmanr(cosines, ratings).statistic), [pair for pair, _, _ in known], cosines, len(pairs))
