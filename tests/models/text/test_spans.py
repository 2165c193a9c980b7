import re

import pytest

from heedmap.models.text.spans import retyped, short_word_spans


def without(marked, **how):
    """Deletes what is in braces."""
    found = enumerate(re.finditer(r"{.*?}", marked, re.DOTALL))
    spans = [(match.start() - 2 * count, match.end() - 2 * count - 2) for count, match in found]
    return retyped(re.sub("[{}]", "", marked), spans, **how)


@pytest.mark.parametrize(
    ("marked", "expected"),
    [
        ("{A} dull film.", "dull film."),
        ("A {dull} film{.}", "A film"),
        ("A dull {film}.", "A dull ."),
        ("{A} {dull}", ""),
        ("One. {Two.}\n\nThree.", "One.\n\nThree."),
        ("well{-}known", "well known"),
        ("mother{-}{in}{-}law", "mother law"),
        ("a well{-}{known} film", "a well film"),
        ("yes{,}no{/}maybe", "yes no maybe"),
        ("1,{(}2)", "1, 2)"),
        ("a{-}(b)", "a(b)"),
        ("un{believ}able", "unable"),
        ("do{n}'t", "do't"),
        ("3{.}14", "314"),
        ("我{不}喜欢", "我喜欢"),
        ("テレビ{、}ラジオ", "テレビラジオ"),
        ("ไทย{,}ลาว", "ไทยลาว"),
    ],
)
def test_a_text_is_retyped_as_a_person_would(marked, expected):
    assert without(marked) == expected


def test_what_counts_as_a_word_decides_what_is_kept_apart():
    assert without("d{'}Italie", words=short_word_spans) == "d Italie"
    assert without("2021{-}03", words=None) == "202103"
