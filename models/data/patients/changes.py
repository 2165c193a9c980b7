"""A record with some of its values changed or removed, as if the user had edited the file."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from heedmap.models.data.patients.measures import REASON_NUMBERS, measures_of, unit_in_file
from heedmap.models.data.patients.record import Kind, Reason, Record
from heedmap.models.data.patients.stay import Stay
from heedmap.models.data.patients.variables import Variables


def changed_record(record: Record, stay: Stay, variables: Variables, changes: Mapping[int, float | None]) -> Record:
    """`changes` maps steps of `stay` to their new values, each in its row's own unit, or to None for removal."""
    measures = measures_of(record, variables)
    values, kind, kinds = record.values.copy(), record.kind.copy(), list(record.kinds)
    keep = np.ones(len(values), dtype=bool)
    for step, value in changes.items():
        row = stay.rows[step]
        # An observation stands for all its repeats and parts, which would otherwise be read in its place.
        is_same = measures.values == stay.values[step]
        if measures.is_fixed[row]:
            is_same |= measures.is_birth
        else:
            is_same |= measures.reasons == REASON_NUMBERS[Reason.SUMMED]
            is_same &= record.seconds.round() == record.seconds[row].round()
        is_same &= measures.codes == measures.codes[row]
        keep[is_same] = False
        keep[row] = value is not None
        if value is not None:
            values[row] = value
            if unit_in_file(kinds[kind[row]], variables) is None:
                code = variables.all[stay.codes[step]].code
                kind[row] = len(kinds)
                kinds.append(Kind(((code, ""),), code))
    return replace(record, values=values, kind=kind, kinds=kinds).rows(np.flatnonzero(keep))
