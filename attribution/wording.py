"""How numbers and arguments are written in text that people read."""

import re
from collections.abc import Mapping, Sequence
from itertools import zip_longest

# Quoted text is the user's own, and is matched only so that it is passed over.
_ARGUMENT = re.compile(
    r"""“[^”]*”|(?<!\w)'[^']*'|"[^"]*"
    |(?<![\w./\\-])(?P<name>[a-z]+(?:_[a-z]+)+|[a-z]+(?==))(?![\w/\\-]|\.\w)(?:=(?P<value>\w*))?""",
    re.VERBOSE,
)
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def percent(fraction: float, *, rough: bool = False, counted: bool = False) -> str:
    """A percentage that rounding never turns into 0% or 100%.

    `rough` drops the decimal where little hangs on it. A `counted` share, such as an accuracy, can be exactly none or
    all, while a model's probability reaches those only by running out of digits.
    """
    if counted and fraction in (0, 1):
        return f"{fraction:.0%}"
    if fraction > 0.999:
        return ">99.9%"
    if fraction < 0.001:
        return "<0.1%"
    return f"{fraction:.0%}" if rough and 0.095 <= fraction < 0.99 else f"{fraction:.1%}"


def ordinal(number: int) -> str:
    ending = "th" if number % 100 in (11, 12, 13) else {1: "st", 2: "nd", 3: "rd"}.get(number % 10, "th")
    return f"{number}{ending}"


def enumerated(names: Sequence[str], notes: Sequence[str] = (), longest: int = 60, most: int = 12) -> str:
    """A user's texts in a sentence, each with any note: “dull”, “not” (2nd) and “funny”."""
    lines = (" ".join(name.split()) for name in names[:most])
    quoted = [f"“{line if len(line) <= longest else line[: longest - 1] + '…'}”" for line in lines]
    quoted = [f"{name} ({note})" if note else name for name, note in zip_longest(quoted, notes[:most])]
    quoted += [f"{len(names) - most:,} more"] if len(names) > most else []
    return " and ".join(filter(None, (", ".join(quoted[:-1]), *quoted[-1:])))


def printable(text: str) -> str:
    """One line for a terminal, which would obey the control characters in a user's text."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def naming_controls(message: str, controls: Mapping[str, str]) -> str:
    """The message with a control's label in place of each argument that has one.

    A message names an argument as `max_tokens`, or as `columns=` where the name alone would read as an ordinary word.
    """

    def label(match: re.Match[str]) -> str:
        if match["name"] not in controls:
            return match[0]
        control = f"“{controls[match['name']]}”"
        return f"{control} set to {match['value']}" if match["value"] else control

    return _ARGUMENT.sub(label, message)
