"""One patient's measurements as a file gave them, before any model has chosen among them."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from datetime import UTC, datetime, timedelta
from enum import StrEnum
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from heedmap.attribution.errors import InputError

Floats = NDArray[np.float64]
Indices = NDArray[np.int64]

HOUR = 3600
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)


class Reason(StrEnum):
    """Why a measurement is left out."""

    UNKNOWN_CODE = "unknown code"
    UNKNOWN_UNIT = "unknown unit"
    MISSING = "missing value"
    NOT_A_NUMBER = "value is not a number"
    BOUND = "only a bound, such as <0.05"
    STATUS = "cancelled, entered in error or not yet resulted"
    MODIFIED = "has a modifier extension"
    OUT_OF_RANGE = "value outside the valid range"
    NO_TIME = "no usable time"
    REPEATED = "exact repeat"
    LATER = "after the time of prediction"
    EARLIER = "before the hours that the model reads"


class Kind(NamedTuple):
    """What many rows share, so that it is looked up once."""

    names: tuple[tuple[str, str], ...]  # (code, unit) readings, best first
    label: str
    problem: Reason | None = None
    word: str = ""  # a value that is no number


@dataclass(frozen=True, eq=False)
class Record:
    name: str  # of the file
    seconds: Floats  # since admission, or since 1970 if `clock`; NaN for no time
    kind: Indices  # into `kinds`
    values: Floats
    kinds: Sequence[Kind]
    id: str = ""
    label: int | None = None  # the outcome, where the file has it
    clock: bool = False
    utc_offset: float | None = None  # seconds; None where times have no zone
    notes: Sequence[str] = ()

    @property
    def events(self) -> "Record":
        """What `predict` and `explain` take as `events`."""
        return self

    def rows(self, rows: Indices, patient: str, label: int | None) -> "Record":
        used, kind = np.unique(self.kind[rows], return_inverse=True)
        kinds = [self.kinds[at] for at in used]
        chosen = {"seconds": self.seconds[rows], "values": self.values[rows]}
        return replace(self, kind=kind, kinds=kinds, id=patient, label=label, **chosen)  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False)
class Records:
    """All the patients of one file."""

    whole: Record
    patients: Mapping[str, Indices]  # id -> rows of `whole`
    labels: Mapping[str, int] = field(default_factory=dict)

    @classmethod
    def grouped(cls, whole: Record, index: Indices, ids: Sequence[str]) -> "Records":
        """`index` is each row's place in `ids`, which may repeat."""
        distinct = {patient: at for at, patient in enumerate(dict.fromkeys(ids))}
        index = np.array([distinct[patient] for patient in ids], dtype=np.int64)[index]
        ends = np.bincount(index, minlength=len(distinct)).cumsum()
        groups = np.split(index.argsort(kind="stable"), ends)
        return cls(whole, {patient: groups[at] for patient, at in distinct.items() if len(groups[at])})

    @classmethod
    def of_one(cls, record: Record) -> "Records":
        labels = {} if record.label is None else {record.id: record.label}
        return cls(record, {record.id: np.arange(len(record.values))}, labels)

    def __iter__(self) -> Iterator[Record]:
        return (self.whole.rows(rows, patient, self.labels.get(patient)) for patient, rows in self.patients.items())

    def choose(self, patient: object = None) -> Record:
        ids = list(self.patients)
        listed = ", ".join(repr(one[:40]) for one in ids[:5]) + ", ..." * (len(ids) > 5)
        if patient is None and len(ids) > 1:
            raise InputError(f"{self.whole.name} holds {len(ids):,} patients ({listed}). Choose one with patient.")
        wanted = ids[0] if patient is None else str(patient).strip()
        wanted = wanted if wanted in self.patients else wanted.removeprefix("Patient/").removeprefix("urn:uuid:")
        if wanted not in self.patients:
            fix = f"Choose one of: {listed}" if any(ids) else "It names no patients, so leave patient out"
            raise InputError(f"{self.whole.name} has no patient {wanted[:40]!r}. {fix}.")
        if len(ids) == 1 and self.whole.id == wanted:
            return self.whole
        return self.whole.rows(self.patients[wanted], wanted, self.labels.get(wanted))


def seconds_of(time: datetime) -> float:
    """Since 1970. A time with no zone is counted as it reads, so that the machine's own zone plays no part."""
    return ((time if time.tzinfo else time.replace(tzinfo=UTC)) - EPOCH).total_seconds()


def offset_of(time: datetime) -> float | None:
    return None if time.tzinfo is None else (time.utcoffset() or timedelta()).total_seconds()
