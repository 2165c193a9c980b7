import textwrap
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from heedmap.attribution.errors import InputError
from heedmap.models.text.spans import line_spans, own_spans, sentence_spans

# "¦" marks each place where a sentence starts.
MARKED = [
    "It lasts 37 months.[1] ¦Paris is in France.",
    "It lasts 37 months. [1] ¦Paris is in France.[1][2] ¦It is big [3]. ¦It is old.[4, 5]¦So is Rome. [6]",
    "It is big.[doc1] ¦It is old. [Source 2] ¦It is far.¹ ¦It is flat.【3】 ¦So.[citation needed] ¦Go. ¦[MASK] left.",
    "Put it in.¦The torch.Tensor is new. ¦Il a dit « bonjour. » ¦Puis il part.",
    "Take approx. 35 mg on Jan. 5, as Lee et al. (2020) told Dr. Lee of the U.S. Army.",
    "Pi is 3.14, as in Fig. 2, e.g. Table 1 of Lee et al. [3] shows. ¦See https://a.example/b.Htm?C=1 or os.path.Join.",
    'Dr. J. Smith paid 3.5 euros. ¦"Why?" ¦桥开了。¦A heading\n\n¦The end',
    '"Why?" he asked. ¦Yahoo! is big. ¦Rosa sp. grows here (b. 1900, fl. Rome) and there. ¦It is Lee\'s. ¦Go.',
    "The answer is no. ¦It was in 2020. ¦35 people came. ¦Good 👩🏽‍🚀 day 😀. ¦Great! 😀",
    "Steps:\n¦1. Open it. ¦Look.\n¦2. Close it\n¦- milk\n¦- eggs\n¦* **Tea.** ¦Hot\n¦a) more",
    "Steps: 1. Open it. ¦2. Close it.",
    "# Warranty\n¦it lasts.\n¦## 2. Returns\n¦| Item | Note |\n¦|---|---|\n¦| Lumo | Good. Cheap. |\n¦That is all.",
    "Product: Lumo router\n¦Warranty: 37 months\n¦How long is the warranty?",
    "product: Lumo router\r\n¦warranty: 37 months\r\n¦how long is the warranty?",
    "The warranty of the Lumo router lasts for 37 months\n¦How long is the warranty?",
    "the warranty of the lumo router lasts for 37 months\n¦how long is the warranty?",
    "The warranty of the Lumo router lasts for 37 months\n¦Lumo routers are sold at the Brindle shop\n¦How long?",
    "It is the best school in the county, according to\nThe Good Schools Guide.",
    "How long does the warranty of the Lumo router\nlast?",
    "The warranty lasts\nthirty-seven months from the\nMonday of the sale.",
    "Brindle Ltd\n¦12 Castle Street\n¦Leeds",
    "2024-01-05 10:00:01 the upstream host refused the connection.\n¦2024-01-05 10:00:02 trying again",
    "connection refused by the upstream host on port 80\n¦trying again in five seconds",
    "यह घर है। ¦वह बड़ा है।",
    "你好。¦他说：“我很好！”¦谢谢",
    "كيف حالك؟ ¦أنا بخير. ¦شكرا",
    "it 's dull . ¦i left early . ¦sad",
    "it is dull. ¦not for me. ¦i hated it. ¦why? ¦no idea",
    "<context>¦The warranty lasts 37 months.¦</context> ¦How long is it?",
    '<doc id="1">\n¦It lasts <b>37</b> months\n¦</doc>\n¦<q>¦How long is it?¦</q>',
    "<mask> is the capital of France.¦<br />¦It is big.",
    "Context: it lasts 37 months ¦Question: how long? ¦Final Answer: long",
    'He said "Go home. ¦It is late. ¦Stop (now. ¦Please.',
    '"Go home. ¦It is late." ¦He left. ¦(One came. ¦Two went.) ¦Done.',
]


@pytest.mark.parametrize("marked", MARKED)
def test_sentences_are_where_a_reader_sees_them(marked):
    text = marked.replace("¦", "")
    assert [text[start:end] for start, end in sentence_spans(text)] == [one.strip() for one in marked.split("¦")]


@pytest.mark.parametrize("width", [45, 60, 72, 80, 100])
def test_wrapping_prose_changes_no_sentence(width):
    sentences = [
        "The bridge over the Avon was opened in 1864 by people who had known Isambard Brunel, and who wished to "
        "finish what he began.",
        "It cost approx. 100,000 pounds, of which Bristol raised 35 in every hundred.",
        "Nobody in Clifton, Leigh Woods or Long Ashton thought that Dr. Lee would ever see it finished.",
    ] * 3
    text = textwrap.fill(" ".join(sentences), width)
    assert [text[start:end].replace("\n", " ") for start, end in sentence_spans(text)] == sentences


PIECES = [*"aB1 \n\r\t.!?。।\"'“()[]|#-:*😀\u0301\0\x1c\ud800", "[1]", "<c>", "</c>", "Question:", "e.g.", "The ", ". "]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join), st.integers(0, 5), st.integers(5, 80))
def test_spans_are_trimmed_in_order_and_cover_all_that_is_visible(text, start, end):
    for split in (sentence_spans, line_spans):
        spans = split(text, start, end)
        pieces = [text[first:last] for first, last in spans]
        assert all(piece == piece.strip() != "" for piece in pieces)
        assert all(first[1] <= second[0] for first, second in pairwise(spans))
        assert "".join("".join(pieces).split()) == "".join(text[start:end].split())


def test_lines_are_those_that_are_not_blank():
    assert line_spans(" One. Two\r\n \n😀 three\n") == [(1, 9), (13, 20)]


def test_own_spans_come_back_trimmed_and_in_order():
    assert own_spans("one two six", np.array([[3, 11], [0, 4]])) == [(0, 3), (4, 11)]


@pytest.mark.parametrize(
    ("spans", "message"),
    [
        ([], "empty"),
        ([0, 3], "two whole numbers, not 0"),
        ([[0, 2.5]], "two whole numbers"),
        ([[False, True]], "two whole numbers"),
        ([[0, 1, 2]], "two whole numbers"),
        ([[3, 3]], "end after it starts"),
        ([[-1, 3]], "outside the text"),
        ([[0, 12]], "from 0 to 11"),
        ([[3, 4]], "only white space"),
        ([[4, 9], [0, 5]], r"\[0, 5\] and \[4, 9\] overlap"),
    ],
)
def test_own_spans_that_cannot_be_units_are_refused(spans, message):
    with pytest.raises(InputError, match=message):
        own_spans("one two six", spans)
