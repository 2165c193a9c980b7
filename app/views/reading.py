"""How a user's file was read, from `Reading.to_dict()`."""

from collections.abc import Mapping, Sequence
from typing import Any

from heedmap.app.figures.blocks import Block, Heading, Note, Table
from heedmap.models.data.files.reading import MOST_COLUMNS_NAMED, listed, remarks_on


def reading_section(stored: Mapping[str, Any] | Sequence[Mapping[str, Any]] | None) -> list[Block]:
    """For a report. `stored` is one reading, or one for each of several files."""
    blocks: list[Block] = []
    for reading in [stored] if isinstance(stored, Mapping) else stored or []:
        blocks += [Heading(f"How {reading['file']} was read"), *_origin(reading)]
        if roles := reading["roles"]:
            rows = [[role, listed(columns, MOST_COLUMNS_NAMED)] for role, columns in roles.items()]
            blocks.append(Table(["Role", "Column"], rows))
        blocks += [*parsed_rows(reading), *remarks(reading)]
    return blocks


def parsed_rows(reading: Mapping[str, Any]) -> list[Block]:
    return [cells_table(reading["parsed"])] if reading["parsed"] else []


def cells_table(cells: Mapping[str, Sequence[str]]) -> Table:
    headings = list(cells)[:MOST_COLUMNS_NAMED]
    return Table(headings, list(zip(*(cells[heading] for heading in headings), strict=True)))


def remarks(reading: Mapping[str, Any]) -> list[Block]:
    return [Note(text) for text in remarks_on(reading["unused"], reading["notes"])]


def _origin(reading: Mapping[str, Any]) -> list[Block]:
    return [Note(f"{name.capitalize()}: {reading[name]}") for name in ("sheet", "encoding") if reading[name]]
