"""How a table was read, as pages show it and results keep it, and the questions that a table can leave open."""

import json
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from heedmap.attribution.errors import InputError

PREVIEW_ROWS = 5
LONGEST_PREVIEW = 200
MOST_COLUMNS_NAMED = 30

Cells = Mapping[str, Sequence[str]]  # a heading, and a few cells under it


@dataclass(frozen=True, kw_only=True)
class Reading:
    """Every column of a file has a role or is unused."""

    file: str
    sheet: str | None = None
    sheets: Sequence[str] = ()  # all that could be chosen
    encoding: str | None = None  # None where the file is not text
    header: bool | None = None  # whether the first row was read as one; None where a table must have one
    roles: Mapping[str, Sequence[str]] = field(default_factory=dict)  # only those that are filled
    offered: Sequence[str] = ()  # the roles that `columns=` can set
    unused: Sequence[str] = ()
    parsed: Cells = field(default_factory=dict)  # a few rows, as they were understood
    written: Cells = field(default_factory=dict)  # every column's first rows, for a page to choose from
    notes: Sequence[str] = ()

    @property
    def remarks(self) -> list[str]:
        return remarks_on(self.unused, self.notes)

    def to_dict(self) -> dict[str, Any]:
        """For a result's `context["reading"]`. Unused columns may hold anything, so only their names are kept."""
        return {
            "file": self.file,
            "sheet": self.sheet,
            "encoding": self.encoding,
            "roles": {role: list(columns) for role, columns in self.roles.items()},
            "unused": list(self.unused),
            "parsed": {heading: list(cells) for heading, cells in self.parsed.items()},
            "notes": list(self.notes),
        }


class Unclear(InputError):
    """The file does not say how it is to be read. A page asks `question`, and shows `reading` as far as it got."""

    def __init__(self, question: str, remedy: str, reading: Reading):
        super().__init__(f"{question} {remedy}")
        self.question, self.reading = question, reading


class UnclearColumn(Unclear):
    """Which column plays `role` changes the answer."""

    def __init__(
        self, question: str, role: str, candidates: Sequence[str], reading: Reading, *, optional: bool, together: bool
    ):
        names = list(candidates if together else candidates[:1]) or ["NAME"]
        argument = json.dumps({role: names if len(names) > 1 else names[0]}, ensure_ascii=False)
        flags = " ".join(f"--column {shlex.quote(f'{role}={name}')}" for name in names)
        otherwise = f', or columns={{"{role}": None}} if there is none' if optional else ""
        remedy = f"Pass columns={argument} ({flags}){otherwise}."
        super().__init__(question, remedy, reading)
        self.role, self.candidates = role, candidates


class UnclearSheet(Unclear):
    """A workbook in which the sheet to read must be chosen."""

    def __init__(self, question: str, sheets: Sequence[str]):
        remedy = f'Choose one of {listed(sheets)} with sheet="NAME" (--sheet NAME).'
        super().__init__(question, remedy, Reading(file="The workbook", sheets=sheets))
        self.sheets = sheets


def remarks_on(unused: Sequence[str], notes: Sequence[str]) -> list[str]:
    """What was left out or assumed."""
    return [f"Not used: {listed(unused, MOST_COLUMNS_NAMED)}.", *notes] if unused else list(notes)


def listed(names: Sequence[str], most: int = 8) -> str:
    """`'a', 'b' and 3 more`, for a message."""
    shown = ", ".join(repr(name[:40]) for name in names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown
