"""Whose each row of a table is, and whether a column that is not used could tell its rows apart further."""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.contents import is_row_number
from heedmap.models.data.files.reading import listed
from heedmap.models.data.files.roles import ColumnRoles
from heedmap.models.data.files.tables import Table, key_of
from heedmap.models.data.patients.cells import FLAG, parse_cell
from heedmap.models.data.patients.record import Identity, Indices
from heedmap.models.data.patients.roles import holds, holds_times, holds_units, typical_texts, variable_named, words_of
from heedmap.models.data.patients.timing import Timing

MOST_STAYS = 20  # of one patient
FIRST_ROWS = 20_000
ID_DIGITS = 4  # shorter whole numbers in a wide table are more likely results

# A header never fills a role here. It only says how readily to ask.
_OF_A_PERSON = {"patient", "pat", "pt", "person", "subject", "mrn", "case", "nhs", "participant", "surname"}
_OF_A_STAY = {"stay", "encounter", "visit", "admission", "episode", "hadm", "csn"}
_OF_AN_ID = {"id", "no", "nr", "num", "number", "name", "identifier"}
_OF_A_REMARK = {"note", "notes", "comment", "comments", "remark", "remarks", "flag", "status", "priority", "type"}
_OF_A_REMARK |= {
    "ward",
    "unit",
    "department",
    "location",
    "nurse",
    "caregiver",
    "provider",
    "by",
    "range",
    "reference",
    "concept",
}
_ANSWER = re.compile(rf"{FLAG}|(?i:yes|no|true|false)")
_ROUNDED = re.compile(r"\d([.,]\d{1,5})?E\+\d\d")
_RANGE = re.compile(r"([1-9]\d{0,2}|0) ?[-–] ?([1-9]\d{0,2})")


def identities_in(columns: ColumnRoles) -> tuple[Indices, list[Identity]]:
    """Each row's index into the patients and stays."""
    (patient_index, patients), (stay_index, stays) = (_ids(columns, role) for role in ("patient", "stay"))
    index, pairs = pd.factorize(patient_index * len(stays) + stay_index)
    return index, [Identity(patients[pair // len(stays)], stays[pair % len(stays)]) for pair in pairs.tolist()]


def require_no_other_ids(columns: ColumnRoles, timing: Timing, stays: Indices) -> None:
    """Ask about any unused column that could split what is about to be read as one stay."""
    role = "stay" if columns.get("patient") else "patient"
    # With dates, one person's stays lie on one time line, so reading them together mixes nothing up.
    if not columns.is_open(role) or (role == "stay" and timing.clock):
        return
    if suspects := [column for column in columns.unused if _Suspect(columns, column, timing, stays).could_hold_ids()]:
        question = f"In {columns.table.name}, {listed(suspects)} could hold {role}s' ids, and so split its rows up."
        raise columns.unclear(question, role, suspects)


def is_remark(table: Table, column: str) -> bool:
    return bool(words_of(column) & _OF_A_REMARK) or holds(table, column, lambda text: text.count(" ") > 2, 0.5)


def _is_measurement(text: str) -> bool:
    """A fraction, a bound, a blood pressure or a range, as no id is."""
    if limits := _RANGE.fullmatch(text):
        return int(limits[1]) < int(limits[2])
    return bool(re.match(r"[<>≤≥]|-?\d+[.,]\d+(?![\d.])", text)) or len(parse_cell(text)) > 1


def _ids(columns: ColumnRoles, role: str) -> tuple[Indices, list[str]]:
    table = columns.table
    if (column := columns.get(role)) is None:
        return np.zeros(len(table), dtype=np.int64), [""]
    index, ids = table.distinct(column)
    named = set(ids) - {""}
    if rounded := next(filter(_ROUNDED.fullmatch, ids), None):
        raise InputError(
            f"{table.where(int((index == ids.index(rounded)).argmax()))}: Excel has rounded {column!r} to {rounded}, "
            f"so {role}s may have run together. Export it again with that column as text."
        )
    if "" in ids and len(named) > 1:
        row = int((index == ids.index("")).argmax())
        raise InputError(f"{table.where(row)} names no {role}. Fill in {column!r}.")
    return index, [text or min(named, default="") for text in ids]


@dataclass(frozen=True, eq=False)
class _Suspect:
    """An unused column, and the groups into which it would split the stays."""

    columns: ColumnRoles
    column: str
    timing: Timing
    stays: Indices

    def could_hold_ids(self) -> bool:
        table, column = self.columns.table, self.column
        words = words_of(column)
        is_named_so = bool(words & (_OF_A_PERSON | _OF_A_STAY)) or "patient" in key_of(column) or words == {"name"}
        if not is_named_so and (is_remark(table, column) or holds(table, column, _ANSWER.fullmatch)):
            return False
        if variable_named(column) or holds(table, column, _is_measurement, 0.3) or holds_units(table, column):
            return False
        # The quick tests come first, since grouping a million rows is not quick.
        if self._is_grouped and not is_named_so and (self._are_too_many or self._follows_the_code):
            return False
        if not self._splits or holds_times(table, column):
            return False
        if is_named_so and not self._follows_the_code:
            return not (self._is_grouped and self._is_unique and not self._is_few)
        return self._could_split_patients() if self._is_grouped else self._could_name_patients()

    def _could_name_patients(self) -> bool:
        """Nothing else says whose the rows are, so any doubt is worth a question."""
        if len(self._rows) < len(self.stays):  # an id may be written once, at the head of its rows
            return self._looks_like_ids or (self._rows.index[0] == 0 and not any(map(str.islower, self._texts)))
        is_long = bool(self.columns.get("code"))
        if self._is_unique:  # a row's own id, unless a row is a whole patient
            could_be = (self._settles_clashes and (is_long or not self._is_numeric)) or (
                self._looks_like_ids and not is_long
            )
            return could_be and not is_row_number(self.columns.table, self.column)
        if is_long:
            return self._is_headed_as_ids or not self._follows_the_code
        if not self._is_numeric or self._looks_like_ids or self._settles_clashes:
            return True
        counts_up = set(self._texts) == set(map(str, range(1, len(self._texts) + 1)))
        return self._is_in_blocks and (self._overlaps or counts_up)

    def _could_split_patients(self) -> bool:
        """A second stay shows itself by starting the clock again."""
        if not self._is_few or not self._overlaps:
            return False
        is_long = bool(self.columns.get("code"))
        return self._is_in_blocks or self._looks_like_ids or (self._is_numeric and is_long) or self._settles_clashes

    @property
    def _are_too_many(self) -> bool:
        """To be stays, judging by the first rows."""
        ids = pd.unique(self.columns.table.cells[self.column][:FIRST_ROWS])
        return len(ids) > MOST_STAYS * len(pd.unique(self.stays[:FIRST_ROWS]))

    @property
    def _is_unique(self) -> bool:
        return len(self._groups) == len(self._rows)

    @property
    def _is_few(self) -> bool:
        return bool(self._groups.groupby("stay").size().max() <= MOST_STAYS)

    @property
    def _settles_clashes(self) -> bool:
        """Whether many rows give one variable twice at one time, and none would if it split them."""
        code = self.columns.get("code")
        rows = self._rows.assign(code=self.columns.table.cells[code][self._rows.index] if code else 0).dropna()
        is_clashing = rows.duplicated(["stay", "seconds", "code"], keep=False)
        return bool(is_clashing.mean() >= 0.5 and not rows.duplicated().any())

    @property
    def _is_grouped(self) -> bool:
        return bool(self.columns.get("patient") or self.columns.get("stay"))

    @cached_property
    def _rows(self) -> pd.DataFrame:
        """Those in which it is filled."""
        cells = self.columns.table.cells[self.column]
        rows = pd.DataFrame({"stay": self.stays, "id": pd.factorize(cells)[0], "seconds": self.timing.seconds})
        return rows[(rows["id"] >= 0) & (pd.Series(cells, dtype=object) != "")]

    @cached_property
    def _groups(self) -> pd.DataFrame:
        return self._rows.groupby(["stay", "id"])["seconds"].agg(["min", "max"])

    @cached_property
    def _texts(self) -> list[str]:
        return typical_texts(self.columns.table, self.column)

    @property
    def _splits(self) -> bool:
        return bool(self._texts) and len(self._groups) > self._rows["stay"].nunique()

    @property
    def _is_numeric(self) -> bool:
        return all(text.removeprefix("-").isdecimal() for text in self._texts)

    @property
    def _is_headed_as_ids(self) -> bool:
        return bool(words_of(self.column) & _OF_AN_ID)

    @property
    def _looks_like_ids(self) -> bool:
        if self._is_headed_as_ids:
            return True
        if self._is_numeric:  # a result may be as large, but it does not stay the same from row to row
            is_large = all(len(text) >= ID_DIGITS for text in self._texts)
            return is_large and not self._is_unique and not self._is_grouped
        return all(re.search(r"\d", text) for text in self._texts)

    @property
    def _is_in_blocks(self) -> bool:
        return int(np.count_nonzero(np.diff(self._rows["id"]) | np.diff(self._rows["stay"]))) + 1 == len(self._groups)

    @property
    def _overlaps(self) -> bool:
        """Whether, within a stay, one group of rows starts before another has ended."""
        spans = self._groups[self._groups["max"] > self._groups["min"]].sort_values("min")
        return bool((spans["min"] < spans.groupby("stay")["max"].shift()).any())

    @cached_property
    def _follows_the_code(self) -> bool:
        """As a test's name or its panel does. Only codes that recur can show that."""
        table, code = self.columns.table, self.columns.get("code")
        if code is None:
            return False
        codes, texts = (pd.factorize(table.cells[column], use_na_sentinel=False)[0] for column in (code, self.column))
        count = int(codes.max()) + 1
        is_wordy = all(len(text) > 2 and not re.search(r"\d", text) for text in self._texts)
        return len(pd.unique(texts * count + codes)) == count and count * (1 if is_wordy else 2) < len(table)
