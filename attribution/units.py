"""What a person reads: the units that get values, the targets that they explain, heads, and outcomes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Unit:
    """A piece of the input that gets a value: a word, an edge, an observation.

        word = Unit("text", "dull", {"start": 2, "end": 6})
        assert word.start == 2

    Args:
        kind: What it is, or which text it is in: "feature", "edge", "passage".
        label: What a person sees.
        details: Plain JSON data that places it, such as `start` or `hours`. Each reads as an attribute.
    """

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
    """One number that is explained, such as an answer's log-odds or an output token's log-probability.

        Target("rent", "value", two_sided=True)

    Args:
        label: What a person sees.
        score_kind: What the number is, such as "logit". A "value" is a regression's output, on any scale.
        about: What a verdict calls it, such as "the runner-up “1932”". By default, its label.
        is_predicted: False for a runner-up, another class or a forced token that the model would not write.
        two_sided: A fall in the score is explained as a rise is, so evidence may be negative.
        has_source: False if it does not rest on the units, so that no evidence is sought.
        held: Units that have values, but stay in place while its evidence is sought.
        rounding: In half precision, a smaller change in score is not evidence.
        places: Where in the output it is read, for attention methods. With none, the problem's `attention` knows.
    """

    label: str
    score_kind: str = "score"
    about: str = ""
    is_predicted: bool = True
    two_sided: bool = False
    has_source: bool = True
    rounding: float = 0.0
    places: Sequence[int] = ()
    held: Sequence[int] = ()


@dataclass(frozen=True)
class Outcome:
    """What the model predicts after units were removed or heads switched off.

        Outcome("“1932” (93%)", holds=True)

    Args:
        text: The prediction, for a person.
        holds: Whether it is still what the model predicts on the real input.
        clause: Completes "Without “this”, ...", where "the model says" and "it is still" would not do.
        prediction: As `model.predict` would give it. With it, a batch's findings can count the errors that are mended.
    """

    text: str
    holds: bool
    clause: str = ""
    prediction: Any = field(default=None, compare=False, repr=False)


@dataclass(frozen=True)
class Head:
    """One attention head, by the place of its map in a result's `attention`.

        study.without_heads([Head("Self-attention", layer=0, head=3)])

    Args:
        maps: The name of the group of maps.
        layer: Which of that group's layers, from 0.
        head: Which of that layer's heads, from 0.
    """

    maps: str
    layer: int
    head: int
