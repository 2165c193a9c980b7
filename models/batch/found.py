"""What was found in a batch, as `findings.json` stores it and as a person reads it. It needs no model."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from typing import Literal

import pandas as pd
from pydantic import NonNegativeInt, ValidationError

from heedmap.attribution.errors import InputError
from heedmap.attribution.schema import Record
from heedmap.attribution.storage import write_atomically
from heedmap.attribution.wording import percent
from heedmap.models.batch.folder import FINDINGS, Batch
from heedmap.models.batch.patterns import Kind, Pattern

ALPHA = 0.05  # for all the patterns of a batch together, and again for all its groups
UNTESTED = "No patterns have been tested on this batch yet."
NOT_A_SAMPLE = "The wrong ones went first, so those that are explained would mislead."
_FEWEST_ADDED = 5  # rows, for a share to be worth telling
_FIRST_COLUMNS = ("pattern", "count", "effect", "flips", "mends", "confirmed")
_TYPES = {"count": int, "effect": float, "flips": int, "mends": "Int64", "confirmed": bool, "breaks": "Int64"}
_OTHER_COLUMNS = ("summary", "kind", "parts", "tested", "breaks", "added", "added_flips", "p_value", "rows")
_GROUP_COLUMNS = ("group", "count", "wrong", "rate", "low", "high", "rate_elsewhere", "rows")


class Finding(Record):
    """A pattern, and what the model did without it and with it added."""

    kind: Kind
    parts: tuple[str, ...]
    gaps: tuple[str, ...]
    rows: Sequence[int]  # the positions of those that have it
    is_idle_elsewhere: bool = False  # other rows have it too, at its baseline
    tested: NonNegativeInt  # of `rows`, how many it was removed from
    changed: Mapping[int, str]  # by position, each prediction that this changed
    mends: NonNegativeInt | None  # None where no such row has a label
    breaks: NonNegativeInt | None
    effect: float | None
    is_of_values: bool  # a regression's
    others: NonNegativeInt  # the rows that lack it
    added: NonNegativeInt  # of those, how many it was inserted into
    added_flips: NonNegativeInt
    towards: str | None  # what nearly all of those changed to
    # On the held-out rows alone, the share of predictions that it changed, and that its controls did.
    test: Mapping[Literal["removed", "added"], tuple[float, float]]
    p_value: float  # allowing for the number of patterns that were tested
    confirmed: bool

    @property
    def pattern(self) -> str:
        return Pattern(self.kind, self.parts, self.gaps).name

    @property
    def count(self) -> int:
        return len(self.rows)

    @property
    def flips(self) -> int:
        return len(self.changed)

    @property
    def title(self) -> str:
        return Pattern(self.kind, self.parts, self.gaps).title

    @property
    def summary(self) -> str:
        """The experiment, in words."""
        verb = "differs from the baseline" if self.is_idle_elsewhere else "is"
        text = f"{self.title} {verb} in {counted(self.count, 'row')}."
        if self.tested:
            among = "" if self.tested == self.count else f" in {self.tested:,} of them"
            effects = [counted(self.flips, "prediction changes", "predictions change")]
            if self.mends is not None and self.flips > (self.breaks or 0):
                effects.append(counted(self.mends, "error is mended", "errors are mended"))
            broken = f", but {counted(self.breaks, 'right one goes', 'right ones go')} wrong" if self.breaks else ""
            broken = ", from right to wrong" if self.breaks == self.flips > 0 else broken
            text += f" Without it{among}, {' and '.join(effects)}{broken}."
        if self.is_of_values and self.effect:
            text += f" The value {'falls' if self.effect > 0 else 'rises'} by {abs(self.effect):.3g} on average."
        if self.added >= _FEWEST_ADDED:
            share = percent(self.added_flips / self.added, rough=True, counted=True)
            towards = f", to “{self.towards}”" if self.towards else ""
            others = "the others" if self.added == self.others else counted(self.added, "other")
            text += f" Adding it changes {share} of {others}{towards}."
        return text


class Group(Record):
    """Rows with many more errors than the rest. Its error rate lies between `low` and `high`."""

    group: str
    rows: Sequence[int]  # those that have a label
    wrong: NonNegativeInt
    low: float
    high: float
    rate_elsewhere: float

    @property
    def count(self) -> int:
        return len(self.rows)

    @property
    def rate(self) -> float:
        return self.wrong / max(self.count, 1)

    @property
    def summary(self) -> str:
        rate, low, high, rest = (
            percent(share, rough=True, counted=True) for share in (self.rate, self.low, self.high, self.rate_elsewhere)
        )
        wrong = f"{self.wrong:,} of {self.count:,} are wrong"
        return f"{self.group}: {wrong}, {rate} ({low} to {high}), against {rest} of the rest."


class Findings(Record):
    """All that a search found. A `reason` says why it tested nothing."""

    format: Literal[1] = 1
    content_sha256: str  # of the rows that it is about
    findings: Sequence[Finding] = ()
    groups: Sequence[Group] = ()
    groups_searched: NonNegativeInt = 0
    nouns: str = "words"
    removal: str = ""  # what a pattern is compared with, unless it is deleted
    tolerance: float | None = None  # of a regression
    proposing: NonNegativeInt = 0  # distinct rows
    held_out: NonNegativeInt = 0
    reason: str = ""
    left_out: str = ""  # which rows, and why

    @classmethod
    def stored_in(cls, batch: Batch) -> "Findings | None":
        """None unless they are about the rows as those now are. A damaged file is as good as none: it can be remade."""
        with suppress(OSError, ValidationError):
            found = cls.model_validate_json((batch.folder / FINDINGS).read_bytes())
            return found if found.content_sha256 == batch.content_sha256() else None
        return None

    def store_in(self, batch: Batch) -> None:
        with suppress(InputError):  # a folder that cannot be written to is only tested again the next time
            write_atomically(batch.folder / FINDINGS, self.model_dump_json().encode())

    @property
    def confirmed(self) -> list[Finding]:
        return [finding for finding in self.findings if finding.confirmed]

    @property
    def verdict(self) -> str:
        tested = counted(len(self.findings), "pattern")
        if self.reason:
            return f"Nothing was tested. {self.reason}"
        if not self.findings:
            return f"Nothing was found. No {self.nouns} recur in the evidence more than their frequency would give."
        if self.confirmed:
            text = f"Of {tested} tested on the model, {counted(len(self.confirmed), 'is', 'are')} confirmed."
        else:
            text = f"Nothing was found. Of {tested} tested, none clearly does more than other {self.nouns} do."
        if self.tolerance is not None:
            text += f" A value has changed, or is wrong, if it is off by more than {self.tolerance:.3g}."
        return f"{text} {self.left_out}".rstrip()

    def to_frame(self) -> pd.DataFrame:
        columns = [*_FIRST_COLUMNS, *_OTHER_COLUMNS]
        rows = [[getattr(finding, name) for name in columns] for finding in self.findings]
        return pd.DataFrame(rows, columns=columns).astype(_TYPES)

    def groups_frame(self) -> pd.DataFrame:
        rows = [[getattr(group, name) for name in _GROUP_COLUMNS] for group in self.groups]
        return pd.DataFrame(rows, columns=list(_GROUP_COLUMNS))


def counted(count: int, one: str, several: str = "") -> str:
    return f"1 {one}" if count == 1 else f"{f'{count:,}' if count else 'no'} {several or one + 's'}"
