"""How a table was read, as pages show it and results keep it, and the questions that a table can leave open."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from heedmap.attribution.errors import Question

PREVIEW_ROWS = 5
LONGEST_PREVIEW = 200
MOST_COLUMNS_NAMED = 30
REMARKS = "Remarks: "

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
    notes: Sequence[str] = ()  # remarks that change nothing, such as that a title was passed over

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


def sheet_question(doubt: str, sheets: Sequence[str]) -> Question:
    preview = Reading(file="The workbook", sheets=sheets)
    return Question(doubt, "sheet", {sheet: sheet for sheet in sheets}, "--sheet", preview)


def header_question(doubt: str, preview: Reading) -> Question:
    choices = {"The first row names the columns": True, "The first row is data": False}
    return Question(doubt, "header", choices, "--header", preview)


def remarks_on(unused: Sequence[str], notes: Sequence[str]) -> list[str]:
    return in_one_line([f"Not used: {listed(unused, MOST_COLUMNS_NAMED)}.", *notes] if unused else notes)


def in_one_line(remarks: Iterable[str]) -> list[str]:
    """Remarks that change nothing, as one of a result's warnings, so that they do not crowd out the others."""
    sentences = dict.fromkeys(f"{remark.removeprefix(REMARKS).removesuffix('.')}." for remark in remarks)
    return [REMARKS + " ".join(sentences)] if sentences else []


def listed(names: Sequence[str], most: int = 8) -> str:
    """`'a', 'b' and 3 more`, for a message."""
    shown = ", ".join(repr(name[:40]) for name in names[:most])
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown
