"""The names that people give to a test. The words that may stand beside a variable's own are in `words.csv`."""

import re
from collections.abc import Collection, Iterable
from difflib import SequenceMatcher
from functools import cache, lru_cache

from heedmap.models.data.files.tables import folded
from heedmap.models.data.patients.units import vocabulary_rows

Words = frozenset[str]

LONGEST_NAME = 80
SHORTEST_TELLING = 3  # letters: the K of "Vitamin K" and the mg of "Dose mg" suggest nothing
MISSPELT = 0.8  # the share of their letters that two spellings of one word have in common

_PHRASES = ((re.compile(r"\bnon\W*"), "non"), (re.compile(r"\bhigh\W*sens\w*"), "hs"))


@lru_cache(maxsize=4096)
def words_in(name: str) -> Words:
    """`Potassium, serum`, `serum_potassium` and `SerumPotassium` have the same two."""
    text = folded(re.sub(r"(?<=[a-z]{3})(?=[A-Z])|_", " ", name))
    for phrase, word in _PHRASES:
        text = phrase.sub(word, text)
    return frozenset(re.findall(r"\w+", text))


def is_spelled_by(words: Words, names: Iterable[Words], *meanings: str) -> bool:
    """Whether `words` are some of a variable's `names`, and words that change nothing under these `meanings`."""
    held = [name for name in names if name <= words]
    return bool(held) and not words.difference(*held, *(_words().get(meaning, ()) for meaning in ("any", *meanings)))


def resembles(words: Words, names: Collection[Words]) -> bool:
    """Whether `words` hold one of a variable's `names`, perhaps misspelt or cut short, and no word for another test."""
    if (words - Words().union(*(name for name in names if name <= words))) & _words()["other test"]:
        return False
    if len(words) == 1 and any(words == {own for own in name - _words()["blood"] if own[1:]} for name in names):
        return True  # CO2 may be total CO2, and Troponin may be troponin I
    # Urine is a variable, but the word more often names another test's specimen.
    telling = (name for name in names if len("".join(name - _words()["other test"])) >= SHORTEST_TELLING)
    return any(all(any(_is_like(word, own) for word in words) for own in name) for name in telling)


def _is_like(word: str, own: str) -> bool:
    if len(own) < 5 or word[0].isdigit():  # short ones differ by a letter and mean other things, as ALT and ALP do
        return word == own
    matcher = SequenceMatcher(None, word, own)
    return matcher.quick_ratio() >= MISSPELT and matcher.ratio() >= MISSPELT


@cache
def _words() -> dict[str, Words]:
    return {row["meaning"]: Words(row["words"].split("|")) for row in vocabulary_rows("words.csv")}
