"""What a table's other columns and rows say about its observations: specimen, status, description, age and sex."""

import re
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
import pandas as pd

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.options import ReadOptions
from heedmap.models.data.files.reading import listed
from heedmap.models.data.files.roles import ColumnRoles
from heedmap.models.data.files.tables import Table, key_of
from heedmap.models.data.files.times import date_orders
from heedmap.models.data.patients.cells import BLANKS, bound_named, is_result
from heedmap.models.data.patients.doubts import results_in
from heedmap.models.data.patients.layouts import Observations, column_observations, joined
from heedmap.models.data.patients.record import BIRTH, DAY, Indices, Kind, Reason, seconds_and_offsets
from heedmap.models.data.patients.roles import BIRTH_COLUMN, holds, holds_dates, is_remark, variable_named, words_of
from heedmap.models.data.patients.specimens import SPECIMEN_CODE, SPECIMENS, specimen_mentioned, specimen_named
from heedmap.models.data.patients.timing import Timing
from heedmap.models.data.patients.units import split_unit

FEW_TEXTS = 20  # distinct ones, in a column of statuses or comparators
CENTURY = 36_525 * DAY

_WITHDRAWN = re.compile(r"(?i)cancell?ed|(entered.)?in.error|void(ed)?|deleted|rejected|retracted")
# For each role, how a cell of its column changes the observation beside it.
_MARKS: dict[str, Callable[[str], dict[str, object]]] = {
    "status": lambda text: {"problem": Reason.STATUS} if _WITHDRAWN.fullmatch(text) else {},
    "comparator": lambda text: {"bound": sign} if not text[:1].isalpha() and (sign := bound_named(text)) else {},
}
# Of the results for one test at one time, those of a later stage replace the others.
_STAGES = {"preliminary": 1, "prelim": 1, "partial": 1, "final": 2, "corrected": 3, "amended": 3, "edited": 3}
_OF_A_SPECIMEN = {"specimen", "spec", "sample", "fluid", "material", "tube"}
# What a user may say that a cell of the specimen's column means, as in "Harn=other".
_MEANINGS = {
    "blood": "blood (arterial, for a gas)",
    "venous": "venous or capillary blood",
    "other": "urine or another fluid",
}


def specimen_words(options: ReadOptions, table: Table) -> tuple[ReadOptions, dict[str, str]]:
    """The options without the entries such as "Harn=other" that follow the specimen's columns, and those entries."""
    given = options.columns.get("specimen", ())
    names = tuple(name for name in given if "=" not in name or name in table.cells)
    words = {word.strip(): said.strip() for word, _, said in (one.rpartition("=") for one in given if one not in names)}
    if unknown := [said for said in words.values() if said not in _MEANINGS]:
        raise InputError(f"A specimen is one of {listed(list(_MEANINGS))}, not {unknown[0][:40]!r}.")
    chosen = [(role, names if role == "specimen" else taken) for role, taken in options.chosen]
    return replace(options, chosen=tuple(one for one in chosen if one != ("specimen", ()) or not words)), words


def fill_qualifiers(columns: ColumnRoles) -> None:
    """A specimen needs a header that says so, since its contents alone only raise a question."""
    table = columns.table
    if columns.is_open("specimen") and (named := [name for name in columns.unused if _holds_specimens(table, name)]):
        columns.fill("specimen", *named)
    # MIMIC-III marks results that were entered in error with a 1.
    if (errors := table.find("error") or "") in columns.unused and {*table.distinct(errors)[1]} <= {"0", "1", ""}:
        columns.fill("error", errors)
    for role, mark in _MARKS.items():
        columns.fill(role, *(column for column in columns.unused if _is_marking(table, column, mark)))


def _holds_specimens(table: Table, column: str) -> bool:
    words = words_of(column)
    if not words & _OF_A_SPECIMEN or variable_named(column) or is_remark(table, column):
        return False
    is_plain = words <= {*_OF_A_SPECIMEN, "type", "source", "kind"}
    is_wordy = holds(table, column, lambda text: not re.search(r"\d", text))  # and so no tube's number
    return holds(table, column, specimen_named, 0.01) or (is_plain and is_wordy)


def qualified(observations: Observations, columns: ColumnRoles, stays: Indices, timing: Timing) -> Observations:
    table = columns.table
    for role, mark in _MARKS.items():
        for column in columns.all(role):
            index, texts = table.distinct(column)
            observations = observations.amended(index[observations.rows], list(map(mark, texts)))
    if errors := columns.get("error"):
        is_error = (table.text(errors) == "1")[observations.rows]
        observations = observations.amended(is_error.astype(np.int64), [{}, {"problem": Reason.STATUS}])
    return _with_latest_stages(observations, columns, stays, timing)


def with_specimens(
    observations: Observations, columns: ColumnRoles, stays: Indices, timing: Timing, words: Mapping[str, str]
) -> Observations:
    """As columns and rows name them. `words` says what the cells mean that we do not know; any other is a question."""
    table = columns.table
    ranks = _specimens_by_rows(observations, columns, stays, timing)
    for column in columns.all("specimen"):
        index, texts = table.distinct(column)
        named = [SPECIMENS.index(words.get(text) or specimen_mentioned(text)) for text in texts]
        ranks = np.maximum(ranks, np.array(named)[index])
    own = np.array([SPECIMENS.index(kind.specimen) for kind in observations.kinds], dtype=np.int64)
    if ranks.any():
        ranks = np.maximum(ranks[observations.rows], own[observations.kind])
        observations = observations.amended(ranks, [{"specimen": specimen} for specimen in SPECIMENS])
    for column in columns.all("specimen"):
        _require_known_words(columns, column, results_in(observations, stays, timing), words)
    return observations


def _require_known_words(columns: ColumnRoles, column: str, results: pd.DataFrame, words: Mapping[str, str]) -> None:
    """They matter beside a blood test, and beside a gas or an unknown code that is listed under several."""
    results = results.assign(cell=columns.table.text(column)[results["row"]])
    is_split = results.groupby("code", observed=True)["cell"].transform("nunique") > 1
    is_unknown = (results["specimen"] == "") & (results["needs"] != "") & (results["needs"].notna() | is_split)
    is_vague = (results["specimen"] == "blood") & (results["needs"] == "arterial") & is_split
    texts = pd.unique(results["cell"][is_unknown | is_vague])
    if unknown := [text for text in texts if text.casefold() not in BLANKS and text not in words]:
        given = [*columns.all("specimen"), *(f"{word}={meaning}" for word, meaning in words.items())]

        def choice(texts: list[str], meaning: str) -> tuple[str, dict[str, list[str]]]:
            title = f"{listed(texts)} {'are' if texts[1:] else 'is'} {_MEANINGS[meaning]}"
            return title, {"specimen": [*given, *(f"{text}={meaning}" for text in texts)]}

        others = (choice([text], meaning) for text in unknown[:FEW_TEXTS] for meaning in ("other", "venous"))
        doubt = f"In {columns.table.name}, it is unclear what specimen {column!r} means by {listed(unknown)}."
        raise columns.question(doubt, dict([choice(unknown, "blood"), *others]))


def described(observations: Observations, columns: ColumnRoles) -> Observations:
    """With each code's label, where an unused column has one wording for each code."""
    table, code = columns.table, columns.require("code")
    for column in columns.unused:
        if re.search("name|label|desc|display|title|test|analyte", key_of(column)) and not holds(
            table, column, is_result
        ):
            pairs = pd.DataFrame({"code": table.cells[code], "label": table.cells[column]}).drop_duplicates()
            if pairs["code"].is_unique and 2 * pairs["label"].nunique() > max(len(pairs), 2):
                columns.fill("description", column)
                index, texts = table.distinct(column)
                changes = [{"description": text[:200]} for text in texts]
                observations = observations.amended(index[observations.rows], changes)
                return observations._replace(kinds=list(map(_with_described_unit, observations.kinds)))
    return observations


def _with_described_unit(kind: Kind) -> Kind:
    """A label such as `Glucose (mmol/L)` gives the unit to rows that state none."""
    if any(unit for _, unit in kind.names) or not (unit := split_unit(kind.description)[1]):
        return kind
    return kind._replace(names=tuple((code, unit) for code, _ in kind.names))


def constants(columns: ColumnRoles, stays: Indices, timing: Timing, date_order: str | None) -> list[Observations]:
    """What holds for a whole stay and has a column of its own, such as sex or a date of birth, once for each stay."""
    table, parts = columns.table, []
    for column in columns.unused:
        variable = variable_named(column) if columns.get("code") else None
        if variable and variable.fixed:
            columns.fill("variables", *columns.all("variables"), column)
            parts.append(column_observations(table, column, column))
        elif timing.clock and BIRTH_COLUMN.search(key_of(column)) and holds_dates(table, column):
            columns.fill("birth", *columns.all("birth"), column)
            index, dates = table.times(column, date_order or _order_shown(columns))
            born = seconds_and_offsets(dates)[0][index]
            rows = np.flatnonzero(~np.isnan(born))
            # A two-digit year cannot put a birth after the record.
            born -= CENTURY * (born > np.nanmax(timing.seconds, initial=-np.inf))
            parts.append(Observations(rows, np.zeros_like(rows), [BIRTH], born[rows]))
    if not parts:
        return []
    every = joined(parts)
    is_repeat = pd.DataFrame({"stay": stays[every.rows], "kind": every.kind, "value": every.values}).duplicated()
    return [every.where(~is_repeat.to_numpy())]


def _order_shown(columns: ColumnRoles) -> str | None:
    """A date of birth is written as the table's other dates are, and one alone seldom shows how that is."""
    orders = date_orders(text for column in columns.all("time") for text in columns.table.distinct(column)[1])
    return min(orders) if len(orders) == 1 else None


def _is_marking(table: Table, column: str, mark: Callable[[str], object]) -> bool:
    """Judged on every row, since one cancelled result in thousands is what the column is there for."""
    if len(pd.unique(table.cells[column][: 10 * FEW_TEXTS])) > FEW_TEXTS or variable_named(column):
        return False
    texts = table.distinct(column)[1]
    return any(map(mark, texts)) and not any(is_result(text) and len(text) < 6 for text in texts)


def _with_latest_stages(
    observations: Observations, columns: ColumnRoles, stays: Indices, timing: Timing
) -> Observations:
    """An export may keep a preliminary result beside the final or corrected one."""
    table, rows = columns.table, observations.rows
    for column in (*columns.all("status"), *columns.unused):
        if not re.search("status|state", key_of(column)):
            continue
        index, texts = table.distinct(column)
        stages = np.array([_STAGES.get(text.casefold().removesuffix(" result"), np.nan) for text in texts])
        if len(set(stages[stages > 0])) > 1:
            columns.fill("status", *dict.fromkeys([*columns.all("status"), column]))
            tests = pd.factorize(np.array([kind.label for kind in observations.kinds]))[0][observations.kind]
            stage = pd.Series(stages[index][rows])
            is_replaced = stage < stage.groupby([stays[rows], timing.seconds[rows], tests]).transform("max")
            return observations.amended(is_replaced.to_numpy(np.int64), [{}, {"problem": Reason.SUPERSEDED}])
    return observations


def _specimens_by_rows(observations: Observations, columns: ColumnRoles, stays: Indices, timing: Timing) -> Indices:
    """MIMIC and blood-gas analysers name the specimen in a row of its own, which shares its results' id or time."""
    table, ranks = columns.table, np.zeros(len(stays), dtype=np.int64)
    is_naming = [any(SPECIMEN_CODE.fullmatch(name) for name, _ in kind.names) for kind in observations.kinds]
    rows = observations.rows[np.array(is_naming, dtype=bool)[observations.kind]]
    if not len(rows) or not (column := columns.get("value as written") or columns.get("value")):
        return ranks
    ranks[rows] = [SPECIMENS.index(specimen_named(text)) for text in table.rows(rows).text(column)]
    groups = [stays, timing.seconds]
    if (specimen := table.find("specimen id")) and (table.text(specimen)[rows] != "").all():
        columns.fill("specimen id", specimen)
        groups = [table.distinct(specimen)[0]]
    return np.asarray(pd.Series(ranks).groupby(groups, dropna=False).transform("max"), dtype=np.int64)
