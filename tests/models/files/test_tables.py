import math
from contextlib import suppress
from datetime import UTC, datetime

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from heedmap import InputError
from heedmap.models.data.files.source import Upload
from heedmap.models.data.files.tables import read_table


def table(text, **settings):
    return read_table(Upload("t.csv", text.encode()), expect=("id", "value"), **settings)


def times(*cells, order=None):
    index, found = table("id;value\n" + "\n".join(f"a;{cell}" for cell in cells)).times("value", order)
    return [found[at] for at in index]


@pytest.mark.parametrize(
    "text",
    [
        "id,value\n007,1234.5\nNA,-2",
        "id;value\r\n007;1234,5\r\n;\r\nNA;−2\r\n",
        'ID , Value\n007,"1,234.5"\nNA,-2',
        "id,value\n007,１２３４．５\nNA,－２",
        "```csv\nid,value\n007,1234.5\nNA,-2\n```\n",
        "sep=|\nid|value\n007|1 234,5\nNA|-2",
        "Export, 3 May\n\nid\tvalue\t\n007\t1.234,5\t\nid\tvalue\t\nNA\t-2e0\t",
    ],
)
def test_every_spelling_gives_the_same_cells(text):
    found = table(text)
    assert found.text(found.require("id")).tolist() == ["007", "NA"]
    assert found.numbers(found.require("value")).tolist() == [1234.5, -2]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("id;value\na;1,234", "fraction or thousands"),
        ("id,value\na,1\nb,many", "line 3: 'many'"),
        ("id,value\n" + "a,1\n" * 40 + "b\0,2", "line 42, has a NUL"),
        ("id,value\na,1,2", "more cells"),
        ('id,value\n"a,1\nb,2', "never closed"),
        ("id,value,VALUE\na,1,2", "two columns"),
    ],
)
def test_what_is_unclear_gets_a_message_that_names_the_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        table(text).numbers("value")


def test_a_table_past_the_limit_is_refused_and_never_cut():
    assert len(table("id,value\n" + "a,1\n" * 10, max_rows=10)) == 10
    with pytest.raises(InputError, match="limit of 10 rows"):
        table("id,value\n" + "a,1\n" * 11, max_rows=10)


@pytest.mark.parametrize(
    "text", ["2024-03-14T19:30Z", "14/03/2024 20:30 +01:00", "March 14, 2024 3:30 PM EDT", "14.3.24 20:30 UTC+1"]
)
def test_dates_and_zones_in_their_usual_spellings(text):
    assert times(text, order="dmy") == [datetime(2024, 3, 14, 19, 30, tzinfo=UTC)]


def test_one_clear_date_settles_the_order_and_otherwise_nothing_is_guessed():
    assert times("01/02/2024", "13/02/2024")[0] == datetime(2024, 2, 1)
    assert times("01/02/2024", "02/13/2024")[0] == datetime(2024, 1, 2)
    unclear = {
        "ambiguous": ["01/02/2024"],
        "unlike the others": ["13/02/2024", "02/13/2024"],
        "no time zone": ["2024-01-01 08:00", "2024-01-01 09:00Z"],
        "zone IST": ["1 Feb 2024 08:00 IST"],
    }
    for cause, cells in unclear.items():
        with pytest.raises(InputError, match=cause):
            times(*cells)


@settings(derandomize=True, deadline=None, max_examples=400)
@given(st.text('a019 \t\n,;."-/:+eTZ', max_size=60))
def test_any_text_gives_a_table_or_a_message(text):
    with suppress(InputError):
        found = table(f"id,value\n{text}")
        for column in found.columns:
            assert len(found.times(column)[0]) == len(found)
            assert not any(map(math.isinf, found.numbers(column, strict=False)))
