from typing import Annotated, Any, Literal

import numpy as np
import pytest

from heedmap.attribution.arguments import Arguments
from heedmap.attribution.errors import InputError


class Verse(Arguments):
    feet: Annotated[Literal["all", "first"] | list[Any], "Which count."] = "all"


@pytest.mark.parametrize("given", [" [[0, 2], [3, 5]]", ((0, 2), (3, np.int64(5))), np.array([[0, 2], [3, 5]])])
def test_a_list_in_place_of_a_choice_is_plain_however_it_is_given(given):
    assert repr(Verse.of({"feet": given}).feet) == "[[0, 2], [3, 5]]"


@pytest.mark.parametrize(("given", "message"), [("last", "all, first, or a list"), (3, "or a list"), ("[0,", "JSON")])
def test_what_is_neither_a_choice_nor_a_list_is_refused(given, message):
    with pytest.raises(InputError, match=message):
        Verse.of({"feet": given})
