"""Whether the rows that are about to be read as one patient's blood results might be anything else.

A column with no role is in doubt if

- one of its cells names a specimen that would leave out the result beside it,
- it splits one variable's rows into groups, which could be patients, stays or specimens, or
- it tells apart two ages, sexes or dates of birth.

Flags, notes, ranges and row numbers split rows too, and are known by their header or their cells.
"""

import re
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from heedmap.models.data.files.contents import is_saved_index
from heedmap.models.data.files.roles import ColumnRoles
from heedmap.models.data.files.tables import key_of
from heedmap.models.data.patients.cells import BLANKS, FLAG, parse_cell
from heedmap.models.data.patients.identities import has_ids
from heedmap.models.data.patients.layouts import Observations
from heedmap.models.data.patients.record import Indices
from heedmap.models.data.patients.roles import (
    holds,
    holds_times,
    holds_units,
    is_remark,
    typical_texts,
    variable_named,
    variable_of,
    words_of,
)
from heedmap.models.data.patients.sections import HEADING
from heedmap.models.data.patients.specimens import SPECIMENS, rules_out, specimen_mentioned, specimen_named
from heedmap.models.data.patients.time_columns import TIME_ROLES
from heedmap.models.data.patients.timing import Timing
from heedmap.models.data.patients.units import split_unit

MOST_DOUBTS_TOLD = 3
HOLDING = {"patient": "patients' ids", "stay": "stays' ids", "specimen": "the kind of specimen"}

_OF_A_PERSON = {"patient", "pat", "pt", "person", "subject", "mrn", "case", "nhs", "participant", "surname"}
_OF_A_STAY = {"stay", "icustay", "encounter", "visit", "admission", "episode", "hadm", "csn"}
_OF_AN_ID = {"id", "no", "nr", "num", "number", "identifier"}
_OF_A_NAME = {"name", "first", "last", "code", "key", "ref", "reference"}
# Whole numbers that a wide table often has, and that no model of ours reads.
_OF_A_RESULT = re.compile(r"spo2|sat(s|uration)?$|peep|news|mews|rass|sofa|score|pain|label$")
_FLAG = re.compile(rf"{FLAG}|[AY]|(?i:yes|no|true|false)")
_RANGE = re.compile(r"([1-9]\d{0,2}|0) ?[-–] ?([1-9]\d{0,2})( .*)?")


def require_no_groups(
    columns: ColumnRoles, observations: Observations, facts: pd.DataFrame, stays: Indices, timing: Timing
) -> None:
    """Ask about every column with no role that could tell patients, stays or specimens apart."""
    results = results_in(observations, stays, timing)
    # In a wide table, a column of ids passes for an unknown variable. And a code's label may name a specimen.
    names = [*columns.unused, *columns.all("variables"), *columns.all("description")]
    suspects = {name: _Column(columns, name, results, facts, timing.clock) for name in names}
    if not (doubts := {name: roles for name, column in suspects.items() if (roles := column.could_hold())}):
        return
    told = [f"{name!r} could hold {' or '.join(map(HOLDING.__getitem__, roles))}" for name, roles in doubts.items()]
    choices = {
        f"{name!r} holds {HOLDING[role]}": {role: [*columns.all(role), name] if columns.get(role) else name}
        for name, roles in doubts.items()
        for role in roles
    }
    raise columns.question(
        f"In {columns.table.name}, {'; '.join(told[:MOST_DOUBTS_TOLD])}. Some rows would then not belong together.",
        choices | columns.dismissal(list(doubts)),
    )


def results_in(observations: Observations, stays: Indices, timing: Timing) -> pd.DataFrame:
    """The numbers that could be read. `needs` is the specimen that each must be from, and None for an unknown code."""
    kinds = observations.kinds
    needs = [variable.specimen if variable else None for variable in map(variable_of, kinds)]
    is_fit = [
        not rules_out(kind.specimen, "arterial" if need is None else need)
        for kind, need in zip(kinds, needs, strict=True)
    ]
    rows, kind, _, _ = observations.where(np.array(is_fit, bool)[observations.kind] & ~np.isnan(observations.values))
    return pd.DataFrame(
        {
            "row": rows,
            "stay": stays[rows],
            "seconds": timing.seconds[rows],
            "code": pd.Categorical([one.label for one in kinds]).take(kind),
            "needs": pd.Categorical(needs, categories=["", "blood", "arterial"]).take(kind),
            "specimen": pd.Categorical([one.specimen for one in kinds], categories=SPECIMENS).take(kind),
        }
    )


def facts_in(observations: Observations, stays: Indices) -> pd.DataFrame:
    """The `row`, `stay`, `fact` and `value` of every age, sex and date of birth."""
    variables = list(map(variable_of, observations.kinds))
    pairs = list(zip(observations.kinds, variables, strict=True))
    facts = np.array(["Birth" if kind.is_birth else variable.code if variable else "" for kind, variable in pairs])
    words = np.array([variable.words.get(kind.word, np.nan) if variable else np.nan for kind, variable in pairs])
    rows, kind, _, values = observations.where(np.isin(facts, ("Birth", "Age", "Gender"))[observations.kind])
    return pd.DataFrame({"row": rows, "stay": stays[rows], "fact": facts[kind], "value": np.fmax(words[kind], values)})


def require_one_birth(columns: ColumnRoles, facts: pd.DataFrame) -> None:
    """Two ages or sexes are found when a patient is read, but by then a date of birth has become an age."""
    births = facts[facts["fact"] == "Birth"].drop_duplicates(["stay", "value"])
    if len(others := births["row"][births.duplicated("stay")]):
        doubt = (
            f"{columns.table.where(others.min())} gives a second date of birth for one patient. Correct it, or choose "
            "the column that tells the patients apart."
        )
        raise columns.question(doubt, columns.dismissal(columns.all("birth")) if columns.get("birth") else {})


def _are_at_odds(facts: pd.DataFrame, *groups: str) -> bool:
    """An age may go up by one in a stay."""
    spread = facts.groupby([*groups, "fact"])["value"].agg(["min", "max"]).reset_index()
    return bool((spread["max"] - spread["min"] > (spread["fact"] == "Age")).any())


@dataclass(frozen=True, eq=False)
class _Column:
    columns: ColumnRoles
    name: str
    results: pd.DataFrame
    facts: pd.DataFrame
    is_dated: bool

    def could_hold(self) -> list[str]:
        """The roles that it could play, and that would change what is read."""
        if not self._texts or variable_named(self.name) or holds_times(self.columns.table, self.name):
            return []
        can_be_specimen = bool(self.columns.get("specimen")) or self.columns.is_open("specimen")
        if can_be_specimen and not self._is_numeric and self._names_an_unfit_specimen():
            return ["specimen"]
        if self.columns.is_open("patient") and self._tells_people_apart():
            return ["patient"]
        if self._is_harmless():
            return []
        role = "stay" if self.columns.get("patient") else "patient"
        # With dates, one person's stays lie on one time line, so reading them together mixes nothing up.
        can_be_ids = self.columns.is_open(role) and not (role == "stay" and self.is_dated)
        ids = [role] if can_be_ids and self._could_be_ids() else []
        return ids + (["specimen"] if can_be_specimen and self._could_be_specimens() else [])

    def _names_an_unfit_specimen(self) -> bool:
        index, texts = self.columns.table.distinct(self.name)
        specimens = np.array(list(map(specimen_mentioned, texts)))
        rows = self.results[np.isin(specimens, ("venous", "other"))[index[self.results["row"]]]]
        rows = rows.assign(specimen=specimens[index[rows["row"]]])[rows["code"] != self.name]
        # An unknown code may yet be mapped to a variable, but what a note or a label says of it is not worth asking.
        is_telling = bool(self.columns.get("code")) and not self._is_remark
        pairs = rows[["specimen", "needs"]].drop_duplicates().itertuples(index=False)
        return any(is_telling if pd.isna(needs) else rules_out(specimen, needs) for specimen, needs in pairs)

    def _tells_people_apart(self) -> bool:
        if self._is_remark or not len(self.facts) or not _are_at_odds(self.facts, "stay"):
            return False
        cells = self.columns.table.distinct(self.name)[0]
        return not _are_at_odds(self.facts.assign(cell=cells[self.facts["row"]]), "stay", "cell")

    def _is_harmless(self) -> bool:
        table, name = self.columns.table, self.name
        if holds(table, name, _is_measurement, 0.3) or is_saved_index(table, name):
            return True
        if all(map(specimen_named, filter(None, table.distinct(name)[1]))):  # and none of them is unfit
            return True
        if self._is_headed_as_a_person or name == HEADING:
            return False
        is_result = _OF_A_RESULT.search(key_of(name)) or split_unit(name)[1]
        return bool(self._is_remark or is_result or holds(table, name, _FLAG.fullmatch) or holds_units(table, name))

    def _could_be_ids(self) -> bool:
        is_alone, is_wide = not has_ids(self.columns), not self.columns.get("code")
        if self._is_headed_as_a_person and (is_alone or not self._marks_moments):
            return bool((self._rows.groupby("stay")["cell"].nunique() > 1).any())
        if not self._split_rows.any():  # in a small table, two patients may have no variable in common
            is_coarser = 1 < len(self._spans) < self._rows["code"].nunique() and not self._marks_moments
            return is_alone and is_coarser and self._has_digits and self._is_in_blocks
        if self._settles_clashes:
            return True
        # Whole numbers in a wide table are more likely results, and so are 0 and 1 anywhere.
        is_binary = {*self._texts} == {"0", "1"}
        is_result = is_wide and self._is_numeric and not (self._stands_before_the_time or self._are_arbitrary_numbers)
        if (is_binary or is_result) and not self._is_in_blocks:
            return False
        if self._marks_moments:  # as a row's or a tube's number does, but so does a patient who was seen once
            could_be_patients = is_wide or (self._stands_before_the_time and not words_of(self.name) & _OF_AN_ID)
            return is_alone and could_be_patients and not self._counts_the_rows
        return is_alone or self._overlaps  # a second stay shows itself by starting the clock again

    def _could_be_specimens(self) -> bool:
        """In words that we do not know, since the others have been dealt with."""
        is_id = words_of(self.name) & _OF_AN_ID or all(re.search(r"\d.*\d", text) for text in self._texts)
        known = any(map(specimen_named, self._texts))
        if is_id or self._is_headed_as_a_person:
            return False
        if self._is_numeric and (not self.columns.get("code") or self._counts_the_rows or "0" in self._texts):
            return False
        split = self._rows[self._split_rows & (self._rows["specimen"] == "")]
        # What splits the heart rate too is no specimen.
        return bool((split["needs"] != "").any() and (known or not (split["needs"] == "").any()))

    @cached_property
    def _texts(self) -> list[str]:
        return typical_texts(self.columns.table, self.name)

    @cached_property
    def _rows(self) -> pd.DataFrame:
        """The other columns' results, each with this column's `cell`, which is NaN for a blank."""
        index, texts = self.columns.table.distinct(self.name)
        cells = pd.Series(index).where(np.array([text.casefold() not in BLANKS for text in texts])[index])
        could_be_ids = self._stands_before_the_time and not any(map(str.islower, self._texts))
        if could_be_ids and not has_ids(self.columns) and pd.notna(cells[0]):
            cells = cells.ffill()  # an id may be written once, at the head of its rows
        rows = self.results[self.results["code"] != self.name]
        return rows.assign(cell=cells.to_numpy()[rows["row"]])

    @cached_property
    def _split_rows(self) -> "pd.Series[bool]":
        """Those of a variable that it splits within a stay. What is mostly blank is a note, and splits nothing."""
        cells = self._rows.groupby(["stay", "code"], observed=True)["cell"]
        return (cells.transform("nunique") > 1) & (2 * cells.transform("count") > cells.transform("size"))

    @cached_property
    def _spans(self) -> pd.DataFrame:
        return self._rows.groupby(["stay", "cell"])["seconds"].agg(["min", "max"]).sort_values("min")

    @property
    def _marks_moments(self) -> bool:
        return not (self._spans["max"] > self._spans["min"]).any()

    @property
    def _overlaps(self) -> bool:
        spans = self._spans[self._spans["max"] > self._spans["min"]]
        return bool((spans["min"] < spans.groupby("stay")["max"].shift()).any())

    @property
    def _settles_clashes(self) -> bool:
        """Whether many rows give one variable twice at one time, and none would if it split them."""
        rows = self._rows[["stay", "seconds", "code", "cell"]].dropna()
        is_clashing = rows.duplicated(["stay", "seconds", "code"], keep=False)
        return bool(is_clashing.mean() >= 0.5 and not rows.duplicated().any())

    @property
    def _is_in_blocks(self) -> bool:
        """Each cell's rows stand together, as a patient's do, and there are a few of them on average."""
        rows = self._rows.drop_duplicates("row").sort_values("row")[["stay", "cell"]]
        blocks = int((rows.diff() != 0).any(axis=1).sum())
        return blocks == len(self._spans) and 2 * blocks <= len(rows)

    @property
    def _stands_before_the_time(self) -> bool:
        place = self.columns.table.columns.index
        return any(place(self.name) < place(column) for role in TIME_ROLES for column in self.columns.all(role))

    @property
    def _counts_the_rows(self) -> bool:
        return self._is_numeric and bool((np.diff(self.columns.table.numbers(self.name, strict=False)) == 1).all())

    @property
    def _are_arbitrary_numbers(self) -> bool:
        """They recur, and are large or far apart. Results that recur are a scale's steps, which lie close together."""
        numbers = [float(text) for text in self._texts]
        is_apart = min(numbers) >= 1000 or np.ptp(numbers) > 3 * len(numbers)
        return bool(is_apart and 2 * len(self._spans) <= self._rows.dropna(subset="cell")["row"].nunique())

    @property
    def _has_digits(self) -> bool:
        return all(re.search(r"\d", text) for text in self._texts)

    @property
    def _is_numeric(self) -> bool:
        return all(text.removeprefix("-").removesuffix(".0").isdecimal() for text in self._texts)

    @property
    def _is_headed_as_a_person(self) -> bool:
        """`Pt` and `Case no` are, and `Patient position` is not."""
        words = words_of(self.name)
        others = words - _OF_A_PERSON - _OF_A_STAY - _OF_AN_ID - _OF_A_NAME
        return not others and bool(words & (_OF_A_PERSON | _OF_A_STAY))

    @cached_property
    def _is_remark(self) -> bool:
        return self.name in self.columns.all("description") or is_remark(self.columns.table, self.name)


def _is_measurement(text: str) -> bool:
    """A fraction, a bound, a blood pressure or a range, as no id is."""
    if limits := _RANGE.fullmatch(text):
        return int(limits[1]) < int(limits[2])
    return bool(re.match(r"[<>≤≥]|-?\d+[.,](?!0$)\d+(?![\d.])", text)) or len(parse_cell(text)) > 1
