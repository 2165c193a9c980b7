"""Whose each row of a table is."""

import re

import numpy as np
import pandas as pd

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.roles import ColumnRoles
from heedmap.models.data.patients.record import Identity, Indices

ID_ROLES = ("patient", "stay")

_ROUNDED = re.compile(r"\d([.,]\d{1,5})?E\+\d\d")


def identities_in(columns: ColumnRoles) -> tuple[Indices, list[Identity]]:
    """Each row's index into the patients and stays."""
    (patient_index, patients), (stay_index, stays) = (_ids(columns, role) for role in ID_ROLES)
    index, pairs = pd.factorize(patient_index * len(stays) + stay_index)
    return index, [Identity(patients[pair // len(stays)], stays[pair % len(stays)]) for pair in pairs.tolist()]


def has_ids(columns: ColumnRoles) -> bool:
    return any(map(columns.get, ID_ROLES))


def require_ids(columns: ColumnRoles, rows: Indices) -> None:
    """Each of these rows must say whose it is. Others, such as a footer, need not."""
    for role in filter(columns.get, ID_ROLES):
        index, ids = _ids(columns, role)
        if any(ids) and len(nameless := rows[np.array([not text for text in ids])[index[rows]]]):
            raise InputError(f"{columns.table.where(nameless.min())} names no {role}. Fill in {columns.get(role)!r}.")


def _ids(columns: ColumnRoles, role: str) -> tuple[Indices, list[str]]:
    table = columns.table
    if (column := columns.get(role)) is None:
        return np.zeros(len(table), dtype=np.int64), [""]
    index, ids = table.distinct(column)
    if rounded := next(filter(_ROUNDED.fullmatch, ids), None):
        raise InputError(
            f"{table.where(int((index == ids.index(rounded)).argmax()))}: Excel has rounded {column!r} to {rounded}, "
            f"so {role}s may have run together. Export it again with that column as text."
        )
    if len(named := set(ids) - {""}) == 1:  # a lone id may be written once
        return np.zeros_like(index), list(named)
    return index, ids
