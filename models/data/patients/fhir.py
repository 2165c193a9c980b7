"""FHIR R4: an Observation, a Bundle, a list of either, or bulk NDJSON."""

import json
import math
import re
from collections.abc import Iterator
from datetime import datetime
from typing import Any, NamedTuple

import numpy as np

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.source import parse_json
from heedmap.models.data.files.tables import MAX_ROWS
from heedmap.models.data.patients.record import Kind, Reason, Record, Records, offset_of, seconds_of

LOINC = ("http://loinc.org", "https://loinc.org", "urn:oid:2.16.840.1.113883.6.1")
UCUM = "http://unitsofmeasure.org"
WITHOUT_RESULT = ("entered-in-error", "cancelled", "registered")

Json = dict[str, Any]


class _Row(NamedTuple):
    patient: str
    time: datetime | None
    day_only: bool
    kind: Kind
    value: float


def records_from_fhir(text: str, name: str) -> Records:
    rows: list[_Row] = []
    aliases: dict[str, str] = {}
    try:
        for document in _documents(text, name):
            for address, resource in _resources(document):
                if resource.get("resourceType") == "Observation":
                    rows += _rows(resource)
                elif resource.get("resourceType") == "Patient" and address and resource.get("id"):
                    aliases[_id_in(address)] = str(resource["id"])
            if len(rows) > MAX_ROWS:
                raise InputError(f"{name} is over the limit of {MAX_ROWS:,} observations. Split it.")
    except (AttributeError, TypeError, OverflowError) as error:
        raise InputError(f"{name} is not valid FHIR R4: an element has the wrong type. Export it again.") from error
    if not rows:
        raise InputError(f"{name} holds no FHIR Observation. Give Observations, a Bundle of them, or a table.")
    # Among times of day, a bare date could lie on either side of the time of prediction.
    timed = {row.patient for row in rows if row.time and not row.day_only}
    times = [None if row.day_only and row.patient in timed else row.time for row in rows]
    if len({row.time.tzinfo is None for row in rows if row.time and not row.day_only}) > 1:
        raise InputError(f"{name} has times with a time zone and times without. FHIR needs one on each, so add it.")
    first = min(filter(None, times), key=seconds_of, default=None)
    kinds: dict[Kind, int] = {}
    kind = np.array([kinds.setdefault(row.kind, len(kinds)) for row in rows])
    seconds = np.array([np.nan if time is None else seconds_of(time) for time in times])
    values = np.array([row.value for row in rows])
    whole = Record(name, seconds, kind, values, list(kinds), clock=True, utc_offset=offset_of(first) if first else None)
    return Records.grouped(whole, np.arange(len(rows)), [aliases.get(row.patient, row.patient) for row in rows])


def _documents(text: str, name: str) -> Iterator[Any]:
    lines = text.strip().split("\n")
    try:
        line_by_line = isinstance(json.loads(lines[0]), dict)
    except (ValueError, RecursionError):
        line_by_line = False
    if not line_by_line or len(lines) == 1:
        return iter([parse_json(text, name)])
    return (parse_json(line, f"{name}, line {at},") for at, line in enumerate(text.split("\n"), 1) if line.strip())


def _resources(document: Any, address: str = "") -> Iterator[tuple[str, Json]]:
    if isinstance(document, list):
        for one in document:
            yield from _resources(one)
    elif document.get("resourceType") == "Bundle":
        for entry in document.get("entry") or ():
            yield from _resources(entry.get("resource") or {}, entry.get("fullUrl") or "")
    else:
        yield address, document
        for contained in document.get("contained") or ():
            # A contained Observation may leave its subject and time to the report around it.
            shared = {key: value for key, value in document.items() if key.startswith(("subject", "effective"))}
            own_time = any(key.startswith("effective") for key in contained)
            yield "", {key: one for key, one in shared.items() if key == "subject" or not own_time} | contained


def _rows(observation: Json) -> Iterator[_Row]:
    subject = observation.get("subject") or {}
    patient = _id_in(subject.get("reference") or "") or str((subject.get("identifier") or {}).get("value") or "")
    time, day_only = _time(observation)
    components = observation.get("component") or []
    own_value = any(key.startswith("value") for key in observation)
    is_panel = not own_value and (components or observation.get("hasMember"))
    for part in components if is_panel else [observation, *components]:
        value, unit, problem = _value(part)
        if str(observation.get("status")).casefold() in WITHOUT_RESULT:
            problem = Reason.STATUS
        elif observation.get("modifierExtension") or part.get("modifierExtension"):
            problem = Reason.MODIFIED  # the specification forbids using an element whose modifier is not understood
        codes, label = _codes(part.get("code") or {})
        yield _Row(patient, time, day_only, Kind(tuple((code, unit) for code in codes), label, problem), value)


def _id_in(reference: str) -> str:
    return re.split(r"[/:]", reference.partition("/_history")[0])[-1]


def _time(observation: Json) -> tuple[datetime | None, bool]:
    """When it was true of the patient, which `issued` is not. A period's value is known only at its end."""
    period = observation.get("effectivePeriod") or {}
    given = observation.get("effectiveDateTime") or observation.get("effectiveInstant")
    text = given or period.get("end") or period.get("start") or ""
    try:
        return datetime.fromisoformat(text), len(text) <= len("2024-01-31")
    except ValueError:
        return None, False


def _value(part: Json) -> tuple[float, str, Reason | None]:
    quantity = part.get("valueQuantity") or {"value": part.get("valueInteger")}
    value = quantity.get("value")
    if value is None or part.get("dataAbsentReason"):
        other = any(key.startswith("value") and key not in ("valueQuantity", "valueInteger") for key in part)
        return math.nan, "", Reason.NOT_A_NUMBER if other else Reason.MISSING
    if isinstance(value, bool) or not isinstance(value, int | float):
        return math.nan, "", Reason.NOT_A_NUMBER
    # `code` is for computers only where its system is UCUM; elsewhere the displayed unit is the better guide.
    first, second = ("code", "unit") if quantity.get("system", UCUM) == UCUM else ("unit", "code")
    unit = str(quantity.get(first) or quantity.get(second) or "")
    return float(value), unit, Reason.BOUND if quantity.get("comparator") else None


def _codes(concept: Json) -> tuple[list[str], str]:
    codings = concept.get("coding") or []
    displays = [str(text) for text in (concept.get("text"), *(one.get("display") for one in codings)) if text]
    known = [str(one.get("code")) for one in codings if one.get("system") in LOINC or "mimic" in one.get("system", "")]
    # Names count only where no code does: urine creatinine has its own LOINC code, but may be called "Creatinine".
    # Other systems' numbers are not looked up, since they could pass for MIMIC item ids.
    local = [code for one in codings if (code := str(one.get("code", ""))) and not code.isdigit()]
    return known or [*local, *displays], " ".join(dict.fromkeys([*(known or local)[:1], *displays[:1]]))
