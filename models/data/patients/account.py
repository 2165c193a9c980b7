"""An account of how a stay was read, in the file's own codes, numbers and units."""

from collections import Counter
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import Any

import numpy as np

from heedmap.models.data.files.reading import PREVIEW_ROWS, Reading
from heedmap.models.data.patients.measures import unit_in_file
from heedmap.models.data.patients.record import Reason, Record, time_in_words
from heedmap.models.data.patients.stay import Stay
from heedmap.models.data.patients.variables import Variables

FEW_OBSERVATIONS = 10
MOST_GLUCOSE_IN_MMOL = 30  # in mg/dL, hardly anyone stays below it
_EXPECTED = (Reason.LATER, Reason.REPEATED, Reason.SUMMED, Reason.EXCLUDED)


@dataclass(frozen=True, eq=False)
class Account:
    record: Record
    stay: Stay
    variables: Variables

    @cached_property
    def written(self) -> dict[str, list[Any]]:
        """`file_code`, `file_value` and `file_unit` for every step. The unit is empty where the file has none."""
        kinds = self.record.kind[self.stay.rows]
        units = [unit_in_file(kind, self.variables) for kind in self.record.kinds]
        is_derived = np.array([unit is None for unit in units])[kinds]
        return {
            "file_code": np.array([kind.label for kind in self.record.kinds], dtype=object)[kinds].tolist(),
            "file_value": np.where(is_derived, self.stay.values, self.record.values[self.stay.rows]).tolist(),
            "file_unit": np.array([unit or "" for unit in units], dtype=object)[kinds].tolist(),
        }

    def reading(self) -> Reading:
        """With this patient's latest observations as its parsed rows, so that nobody else's are in a result."""
        stay, steps = self.stay, range(len(self.stay))[-PREVIEW_ROWS:]
        codes, values, units = self.written.values()
        variables = [self.variables.all[stay.codes[step]] for step in steps]

        def when(seconds: float) -> str:
            return time_in_words(seconds, stay.origin and stay.origin + timedelta(seconds=seconds))

        parsed = {
            "Time": [when(stay.seconds[step]) for step in steps],
            "In the file": [f"{codes[step]} {values[step]:g} {units[step]}".strip() for step in steps],
            "Read as": [
                f"{variable.title} {stay.values[step]:.4g} {variable.unit}".strip()
                for step, variable in zip(steps, variables, strict=True)
            ],
        }
        return replace(self.record.reading or Reading(file=self.record.name), parsed=parsed)

    def warnings(self) -> list[str]:
        reading = self.reading()
        stay, warnings = self.stay, [*reading.remarks, *(one for one in self.record.notes if one not in reading.notes)]
        if len(stay) < FEW_OBSERVATIONS:
            warnings.append(f"This risk rests on very few observations ({len(stay)}).")
        if lost := [
            f"{cause['reason']}: {cause['count']:,}" for cause in stay.left_out if cause["reason"] not in _EXPECTED
        ]:
            warnings.append(f"Some measurements were left out ({'; '.join(lost)}).")
        if (age := self.variables.index_of("Age")) is not None:
            ages = stay.values[stay.codes == age]
            if not len(ages):
                warnings.append(
                    "The record gives no age, which the model relies on. Add an Age observation if you can."
                )
            elif np.ptp(ages) > 1:
                warnings.append(f"The record gives ages from {ages.min():g} to {ages.max():g}. Is it one patient's?")
        return warnings + self._doubts_about_units()

    def _doubts_about_units(self) -> list[str]:
        """A value with no unit is taken to be in the model's. Those that are impossible in it call that into doubt."""
        impossible = [cause["examples"] for cause in self.stay.left_out if cause["reason"] == Reason.OUT_OF_RANGE]
        read = set(self.written["file_code"])
        for kind in self.record.kinds if impossible else ():
            if kind.label in impossible[0] and kind.label not in read and unit_in_file(kind, self.variables) == "":
                match = self.variables.match(kind.names)
                variable = self.variables.all[match.variable or 0] if match else None
                if variable and variable.specimen and variable.unit:
                    return [
                        f"{kind.label[:40]!r} has no unit, and none of its values is possible in {variable.unit}. If "
                        "the file uses other units, add them: every value without one is read in the model's unit."
                    ]
        if (glucose := self.variables.index_of("Glucose")) is None:
            return []
        unstated = self.stay.values[(self.stay.codes == glucose) & (np.array(self.written["file_unit"]) == "")]
        if len(unstated) and unstated.max() < MOST_GLUCOSE_IN_MMOL and self.variables.all[glucose].unit == "mg/dL":
            return [
                "Glucose has no unit and is read as mg/dL, though its values look like mmol/L. If the file uses SI "
                "units, add them: every value without one is read in the model's unit."
            ]
        return []


def unknown_codes(record: Record, variables: Variables) -> list[dict[str, Any]]:
    """Every code that the model does not know, commonest first: its `code`, `label`, `unit` and `count`."""
    counts: Counter[str] = Counter()
    details: dict[str, dict[str, str]] = {}
    for kind, count in zip(record.kinds, np.bincount(record.kind, minlength=len(record.kinds)).tolist(), strict=True):
        if count and kind.code and variables.match(kind.names) is None:
            counts[kind.code] += count
            known = details.setdefault(kind.code, {"label": "", "unit": ""})
            known.update(label=known["label"] or kind.description, unit=known["unit"] or kind.names[-1][1])
    return [{"code": code, **details[code], "count": count} for code, count in counts.most_common()]
