from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from heedmap.models.text.spans import LEVELS, word_spans
from heedmap.models.text.tokens import Token, text_units


def slices(text, spans):
    return [text[start:end] for start, end in spans]


def test_words_are_what_a_reader_would_point_at():
    text = "Don't pay £1,000.50, Zoe\u0308! 大桥 👩🏽‍🚀 שלום"
    expected = ["Don't", "pay", "£", "1,000.50", ",", "Zoe\u0308", "!", "大", "桥", "👩🏽‍🚀", "שלום"]
    assert slices(text, word_spans(text)) == expected


@pytest.mark.parametrize(
    "spans",
    [
        [(0, 2), (2, 7), (8, 9)],  # WordPiece
        [(0, 4), (4, 7), (7, 9), (8, 9), (8, 9)],  # byte BPE: a leading space, and an emoji in bytes
        [(0, 1), (0, 7), (7, 8), (8, 9)],  # SentencePiece: word marks that are tokens of their own
    ],
)
def test_every_kind_of_subword_merges_into_the_same_words(spans):
    found = text_units({"text": "unhappy 😀"}, [None, *(Token("text", *span) for span in spans), None])
    assert [unit.label for unit in found.units] == ["unhappy", "😀"]
    assert found.owners.tolist() == [-1, 0, 0, *[1] * (len(spans) - 2), -1]


@settings(derandomize=True, deadline=None)
@given(st.text("ab .\n\u0301大😀\u200d", min_size=1, max_size=30), st.sets(st.integers(0, 30)), st.sampled_from(LEVELS))
def test_units_are_ordered_slices_and_every_token_has_one(text, cuts, level):
    edges = sorted({0, len(text), *(cut for cut in cuts if cut < len(text))})
    found = text_units({"text": text}, [Token("text", *span) for span in pairwise(edges)], level)
    for units, owners in ((found.units, found.owners), (found.parts.units, found.parts.owners)):
        assert all(unit.label == text[unit.start : unit.end] != "" for unit in units)
        assert all(first.end <= second.start for first, second in pairwise(units))
        assert set(owners.tolist()) == set(range(len(units)))
