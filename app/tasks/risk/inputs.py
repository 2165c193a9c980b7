"""Choosing a patient, a time of prediction and a window."""

from functools import cache
from typing import TYPE_CHECKING, Any

import numpy as np
import streamlit as st

from heedmap.app.figures.blocks import Note
from heedmap.app.figures.risk_timeline import moment
from heedmap.app.workbench.blocks import draw
from heedmap.app.workbench.inputs import KEPT, LINKED, short_key, upload
from heedmap.app.workbench.jobs import background
from heedmap.models.data.files.places import ASSETS
from heedmap.models.data.patients import read_records
from heedmap.models.data.patients.record import HOUR, Record
from heedmap.models.data.patients.stay import stay_of

if TYPE_CHECKING:
    from heedmap.models.tasks.risk.task import RiskTask

EXAMPLES = {
    "deteriorating": "Synthetic: septic shock sets in",
    "recovering": "Synthetic: recovering after heart surgery",
    "kidneys": "Synthetic: slowly failing kidneys",
}
DATE_ORDERS = {None: "Tell from the file", "dmy": "Day first", "mdy": "Month first", "ymd": "Year first"}
FORMATS = (
    "A table with time, code and value columns, or with a column per variable (CSV, TSV, Excel, Parquet); a PhysioNet "
    "2012 file; FHIR R4 JSON or NDJSON; MIMIC-IV labevents; or MEDS. It may be gzipped."
)
MOST_PATIENTS_LISTED = 20_000
MOST_STOPS = 1_000


def patient_picker(examples: Any, uploads: Any) -> tuple[Record | None, bool]:
    """The chosen patient, the same object on every run, and whether it is a bundled example."""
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
    left, right = st.columns(2)
    order = right.selectbox(
        "Order of dates", list(DATE_ORDERS), format_func=DATE_ORDERS.__getitem__, key="risk.dates", **KEPT
    )
    records = background(("records", file, order), lambda: read_records(file, order), "Reading the record")
    if records is None:
        return None, False
    ids, patient = list(records.patients), None
    if len(ids) > 1:
        many = len(ids) > MOST_PATIENTS_LISTED
        settings = {"placeholder": "Type an id" if many else "Choose one", "accept_new_options": many, **KEPT}
        patient = left.selectbox("Patient", ids[:MOST_PATIENTS_LISTED], None, key=f"risk.{short_key(ids)}", **settings)
        if patient is None:
            draw(Note(f"This file holds {len(ids):,} patients. Choose one.", "remark"))
            return None, False
    return background(("patient", file, order, patient), lambda: records.choose(patient), "Reading the record"), False


def time_picker(model: "RiskTask", record: Record, *, linked: bool) -> dict[str, Any]:
    """`at` and `window_hours`. The slider stops at the record's own times, however far apart they are."""
    stay = stay_of(record, model.variables, model.horizon_hours)
    times = np.unique(stay.all_seconds) / HOUR
    stops = times[:: -(len(times) // MOST_STOPS + 1)]  # from the end, so that the last time is always there
    # Keyed by their names, which must differ: of several times in one minute, the latest stands.
    named = {moment(hours, stay.origin): hours for hours in stops[::-1].tolist()}
    key = f"risk_at_{short_key((record.name, record.id, list(named)))}"
    left, middle, right = st.columns([5, 3, 3], gap="medium", vertical_alignment="center")
    longest = max(round(model.horizon_hours), 2)
    window = middle.slider("Window, in hours", 1, longest, min(12, longest), key="risk_window", **LINKED)

    def jump() -> None:
        found = model.steepest_rise(events=record, window_hours=window)
        if found is None:
            st.toast("The risk does not rise over any window of this length.")
        else:
            st.session_state[key] = next(name for name, hours in named.items() if hours >= found)

    right.button("Jump to the steepest rise", on_click=jump, icon=":material/trending_up:", width="stretch")
    chosen = list(named)[-1]
    if len(named) > 1:
        chosen = left.select_slider("Time of prediction", list(named), chosen, key=key, **(LINKED if linked else KEPT))
    return {"at": named[chosen], "window_hours": float(window)}


@cache
def _example(name: str) -> Record:
    return read_records(ASSETS / "examples" / f"risk-synthetic-{name}.csv").choose()
