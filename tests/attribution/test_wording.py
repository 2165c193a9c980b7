import pytest

from heedmap.attribution.wording import naming_controls, percent

CONTROLS = {"max_tokens": "Most tokens", "at": "Time", "score": "Score"}


@pytest.mark.parametrize(
    ("fraction", "exact", "rough"),
    [
        (0.0, "<0.1%", "<0.1%"),
        (0.0004, "<0.1%", "<0.1%"),
        (0.004, "0.4%", "0.4%"),
        (0.415, "41.5%", "42%"),
        (0.995, "99.5%", "99.5%"),
        (0.9996, ">99.9%", ">99.9%"),
        (1.0, ">99.9%", ">99.9%"),
    ],
)
def test_a_probability_is_never_rounded_to_certainty(fraction, exact, rough):
    assert (percent(fraction), percent(fraction, rough=True)) == (exact, rough)


def test_a_counted_share_is_all_or_none_only_when_it_is():
    assert [percent(right / 5000, counted=True) for right in (0, 1, 4999, 5000)] == ["0%", "<0.1%", ">99.9%", "100%"]


@pytest.mark.parametrize(
    ("message", "shown"),
    [
        ("It stopped at 5 tokens. Raise max_tokens for more.", "It stopped at 5 tokens. Raise “Most tokens” for more."),
        ("The model's limit is max_tokens.", "The model's limit is “Most tokens”."),
        ("Nothing scores at all. Set at= to 3.", "Nothing scores at all. Set “Time” to 3."),
        ("Use score=last.", "Use “Score” set to last."),
    ],
)
def test_arguments_become_controls(message, shown):
    assert naming_controls(message, CONTROLS) == shown


@pytest.mark.parametrize(
    "message",
    ["No column 'max_tokens' or “a max_tokens b”.", "max_tokens.csv is empty.", "Pass class_names or problem=."],
)
def test_the_users_words_and_arguments_without_a_control_stay(message):
    assert naming_controls(message, CONTROLS) == message
