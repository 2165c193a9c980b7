"""Choosing a patient, a time of prediction and a window."""

from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import streamlit as st

from heedmap.app.figures.blocks import Note
from heedmap.app.figures.risk_timeline import moment
from heedmap.app.workbench.blocks import draw
from heedmap.app.workbench.controls import CONTROLS
from heedmap.app.workbench.inputs import KEPT, LINKED, short_key, upload
from heedmap.app.workbench.jobs import background
from heedmap.app.workbench.reading import read_with_pickers
from heedmap.models.data.files.places import ASSETS
from heedmap.models.data.patients import read_records
from heedmap.models.data.patients.record import HOUR, Record, Records, clock_time, seconds_of, time_in_words
from heedmap.models.data.patients.roles import LABEL, ROLES
from heedmap.models.data.patients.stay import Stay, stay_of
from heedmap.models.data.patients.variables import Codes
from heedmap.models.tasks.risk.family import DATE_ORDERS

if TYPE_CHECKING:
    from heedmap.models.tasks.risk.task import RiskTask

EXAMPLES = {
    "deteriorating": "Synthetic: septic shock sets in",
    "recovering": "Synthetic: recovering after heart surgery",
    "kidneys": "Synthetic: slowly failing kidneys",
}
FORMATS = (
    "A table with time, code and value columns, or with a column per variable (CSV, TSV, Excel, Parquet); FHIR R4 JSON "
    "or NDJSON; or a table of PhysioNet, MIMIC-IV, MEDS, OMOP or eICU. It may be gzipped."
)
MOST_PATIENTS_LISTED = 20_000
MOST_STOPS = 1_000


def records_picker(examples: Any, uploads: Any) -> tuple[Records | None, bool]:
    """The chosen file's patients, the same object on every run, and whether it is a bundled example."""
    with uploads:
        file = upload("Or your own record", "risk.record", help=FORMATS)
    with examples:
        example = st.selectbox(
            "Example patient",
            list(EXAMPLES),
            format_func=EXAMPLES.__getitem__,
            key="risk_example",
            disabled=bool(file),
            **LINKED,
        )
        if file is None:
            return _example(example), True
        order = st.selectbox(
            CONTROLS["date_order"],
            [None, *DATE_ORDERS],
            format_func=lambda order: DATE_ORDERS[order] if order else "Tell from the file",
            key="risk.dates",
            **KEPT,
        )
    roles = [role for role in ROLES if role is not LABEL]
    records, _ = read_with_pickers(
        file, roles, lambda options: read_records(file, order, options), "risk.record", order
    )
    return records, False


def patient_picker(records: Records) -> Record | None:
    """The same object on every run."""
    ids, patient = list(records.patients), None
    if len(ids) > 1:
        many = len(ids) > MOST_PATIENTS_LISTED
        settings = {"placeholder": "Type an id" if many else "Choose one", "accept_new_options": many, **KEPT}
        place, _ = st.columns([4, 7], gap="medium")
        key = f"risk.{short_key(ids)}"
        patient = place.selectbox(CONTROLS["patient"], ids[:MOST_PATIENTS_LISTED], None, key=key, **settings)
        if patient is None:
            draw(Note(f"This file holds {records.counted}. Choose one.", "remark"))
            return None
    return background(("patient", records, patient), lambda: records.choose(patient), "Reading the record")


def time_picker(model: "RiskTask", record: Record, codes: Codes, *, linked: bool) -> dict[str, Any]:
    """`at` and `window_hours`. The slider stops at the record's own times, however far apart they are."""
    stay = stay_of(record, model.variables.with_codes(codes), model.horizon_hours)
    times = np.unique(stay.all_seconds) / HOUR
    stops = times[:: -(len(times) // MOST_STOPS + 1)]  # from the end, so that the last time is always there
    # Keyed by their names, which must differ: of several times in one minute, the latest stands.
    named = {_local_moment(record, stay, hours): hours for hours in stops[::-1].tolist()}
    key = f"risk_at_{short_key((record.name, record.id, list(named)))}"
    left, middle, right = st.columns([5, 3, 3], gap="medium", vertical_alignment="center")
    longest = max(round(model.horizon_hours), 2)
    window = middle.slider(CONTROLS["window_hours"], 1, longest, min(12, longest), key="risk_window", **LINKED)

    def jump() -> None:
        steepest = model.steepest_rise(events=record, window_hours=window, codes=codes)
        if steepest is None:
            st.toast("The risk does not rise over any window of this length.")
        else:
            st.session_state[key] = next(name for name, hours in named.items() if hours >= steepest)

    right.button("Jump to the steepest rise", on_click=jump, icon=":material/trending_up:", width="stretch")
    chosen = list(named)[-1]
    if len(named) > 1:
        chosen = left.select_slider(CONTROLS["at"], list(named), chosen, key=key, **(LINKED if linked else KEPT))
    return {"at": named[chosen], "window_hours": float(window)}


def _local_moment(record: Record, stay: Stay, hours: float) -> str:
    """In the zone that held then, as the result's headline will be."""
    if stay.origin is None:
        return moment(hours, None)
    seconds = seconds_of(stay.origin) + round(hours * HOUR)
    return time_in_words(hours * HOUR, clock_time(seconds, record.utc_offset_near(seconds)))


@cache
def _example(name: str) -> Records:
    return read_records(ASSETS / "examples" / f"risk-synthetic-{name}.csv")
