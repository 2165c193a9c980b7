"""A finished explanation: frozen data that figures, pages and reports read with no model."""

from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

import numpy as np

from heedmap.attribution import notebook
from heedmap.attribution.errors import InputError
from heedmap.attribution.maps import Attention, AttentionRecord, Floats, record_from_dict
from heedmap.attribution.units import Unit

FORMAT = 1

HeadChoice = Collection[tuple[str, int, int]]  # (name of the maps, layer, head)


@dataclass(frozen=True, eq=False)
class TargetResult:
    label: str
    score_kind: str
    score: float
    baseline_score: float | None
    converged: bool | None
    values: Floats  # [unit], raw and signed
    standard_error: Floats | None = None  # [unit], for sampled methods
    part_values: Floats | None = None  # [part]; the parts of a unit sum to its value
    checks: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)

    def to_dict(self) -> dict[str, Any]:
        optional = {"standard_error": self.standard_error, "part_values": self.part_values}
        return {
            "label": self.label,
            "score_kind": self.score_kind,
            "score": self.score,
            "baseline_score": self.baseline_score,
            "converged": self.converged,
            "values": self.values.tolist(),
            **{name: values.tolist() for name, values in optional.items() if values is not None},
            "checks": deepcopy(dict(self.checks)),
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "TargetResult":
        given = {known.name: data.get(known.name) for known in fields(cls)}
        return cls(**{name: frozen(value) if isinstance(value, list) else value for name, value in given.items()})  # type: ignore[arg-type]


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Explanation:
    """A units x targets matrix, with the prediction and the settings that made it."""

    task: str
    model: str
    method: str
    settings: Mapping[str, Any]
    warnings: Sequence[str]
    versions: Mapping[str, Any]
    inputs: Mapping[str, Any]
    context: Mapping[str, Any]
    prediction: Mapping[str, Any]
    units: Sequence[Unit]
    targets: Sequence[TargetResult]
    attention: Sequence[AttentionRecord] = ()
    parts: Sequence[Unit] = ()  # finer units, such as tokens; each names its `unit`
    experiments: Mapping[str, Any] = field(default_factory=dict)  # `comparison`, `brief`, `baselines`, where run
    input_files: Sequence[Path] = ()  # which an export must not replace; they are not stored

    def __post_init__(self) -> None:
        object.__setattr__(self, "attention", Attention(self.attention))

    @property
    def values(self) -> Floats:
        """[unit, target]"""
        return np.stack([target.values for target in self.targets], axis=1)

    @property
    def signed(self) -> bool:
        """Whether values say which way a unit pushes the score, or only how much it matters."""
        return bool(self.settings.get("signed", True))

    def to_dict(self, heads: HeadChoice = ()) -> dict[str, Any]:
        """Plain JSON data. Where the attention maps are too large to keep whole, `heads` are kept in full."""
        return {
            "format": FORMAT,
            "task": self.task,
            "model": self.model,
            "method": self.method,
            "settings": deepcopy(dict(self.settings)),
            "warnings": list(self.warnings),
            "versions": dict(self.versions),
            "inputs": deepcopy(dict(self.inputs)),
            "context": deepcopy(dict(self.context)),
            "prediction": deepcopy(dict(self.prediction)),
            "experiments": deepcopy(dict(self.experiments)),
            "units": [unit.to_dict() for unit in self.units],
            "parts": [part.to_dict() for part in self.parts],
            "targets": [target.to_dict() for target in self.targets],
            "attention": [
                record.to_dict([(layer, head) for name, layer, head in heads if name == record.name])
                for record in self.attention
            ],
        }

    @classmethod
    def from_dict(cls, data: Any) -> "Explanation":
        version = data.get("format") if isinstance(data, dict) else None
        if not isinstance(version, int) or "units" not in data:
            raise InputError("This is not a Heedmap result. Open a JSON file that Heedmap exported.")
        if version > FORMAT:
            raise InputError(
                f"This result has format {version}, and this Heedmap reads up to {FORMAT}. Upgrade Heedmap."
            )
        from heedmap.attribution.schema import SavedResult  # pydantic takes a while to import

        SavedResult.checked(data)
        kept = ("task", "model", "method", "settings", "versions", "inputs", "context", "prediction")
        return cls(
            **{name: data[name] for name in kept},
            warnings=tuple(data["warnings"]),
            units=tuple(map(Unit.from_dict, data["units"])),
            parts=tuple(map(Unit.from_dict, data.get("parts", ()))),
            experiments=data.get("experiments", {}),
            targets=tuple(map(TargetResult.from_dict, data["targets"])),
            attention=tuple(map(record_from_dict, data["attention"])),
        )

    def __repr__(self) -> str:
        shape = f"{len(self.units)} units x {len(self.targets)} targets"
        warnings = f", warnings {list(self.warnings)}" if self.warnings else ""
        return f"<Explanation of {self.model} by {self.method}: {shape}, prediction {dict(self.prediction)}{warnings}>"

    def _repr_html_(self) -> str | None:
        return notebook.display(self)


def frozen(values: Any) -> Floats:
    """A read-only float64 copy."""
    array = np.array(values, dtype=np.float64)
    if not np.isfinite(array).all():
        raise ValueError("some values are not finite numbers")
    array.flags.writeable = False
    return array
