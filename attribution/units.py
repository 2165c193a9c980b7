"""What a person reads: the units that scores are given to, and the targets that they explain."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Unit:
    """A word, an edge, an observation. `details` (`start`, `source`, `hours`) place it, and read as attributes."""

    kind: str
    label: str
    details: Mapping[str, Any] = field(default_factory=dict)

    def __getattr__(self, name: str) -> Any:
        try:
            return self.__dict__["details"][name]
        except KeyError:
            raise AttributeError(name) from None

    def to_dict(self) -> dict[str, Any]:
        return {"kind": self.kind, "label": self.label, **self.details}

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "Unit":
        details = {name: value for name, value in data.items() if name not in ("kind", "label")}
        return cls(str(data["kind"]), str(data["label"]), details)


@dataclass(frozen=True)
class Target:
    """One number that the model gives, such as an answer's logit or an output token's log-probability."""

    label: str
    score_kind: str = "score"
    about: str = ""  # what a verdict calls it, such as "the runner-up “1932”"; by default, its label
    is_predicted: bool = True  # False for a runner-up, another class or a forced token that the model would not write
