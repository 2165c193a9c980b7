"""A finished explanation: frozen data that figures, pages and reports read with no model."""

from collections.abc import Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass, field, replace
from itertools import zip_longest
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
from numpy.typing import NDArray

from heedmap.attribution import notebook
from heedmap.attribution.catalogue import title_of
from heedmap.attribution.errors import InputError
from heedmap.attribution.maps import AttentionRecord, AttentionRecords, Floats, record_from_dict
from heedmap.attribution.units import Unit
from heedmap.attribution.verdicts import judged, overall, summary_of
from heedmap.attribution.wording import enumerated, percent, printable

if TYPE_CHECKING:
    import pandas as pd

_FORMAT = 1
_SHOWN = 5  # units, in print
_MAPPINGS = ("settings", "versions", "inputs", "context", "prediction", "experiments")

HeadChoice = Collection[tuple[str, int, int]]  # (name of the maps, layer, head)
SupportStatus = Literal["supported", "unsupported", "contradicted", "not checked"]


@dataclass(frozen=True, eq=False)
class TargetResult:
    """One target of an `Explanation`: its score, a value for each unit, and its own verdict.

        for target in result.targets:
            print(target.label, target.verdict, target.evidence)

    Args:
        label: The output that is explained.
        score_kind: What its score is, such as "log_odds".
        score: The score at the real input.
        baseline_score: The score at the baseline, from a method whose values sum to the change from it.
        converged: Whether they do.
        values: [unit], raw and signed.
        standard_error: [unit], from a sampled method.
        part_values: [part]. The parts of a unit sum to its value.
        found: The evidence that `auto` found, which may be none. A check may find fewer.
        unmeasured: Units that have no value. They hold 0.
        checks: What each check found, by its name.
        units: The explanation's, which sets them.
    """

    label: str
    score_kind: str
    score: float
    baseline_score: float | None
    converged: bool | None
    values: Floats
    standard_error: Floats | None = None
    part_values: Floats | None = None
    found: Sequence[int] | None = None
    unmeasured: Sequence[int] = ()
    checks: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    units: Sequence[Unit] = field(default=(), repr=False)

    @property
    def measured(self) -> NDArray[np.bool_]:
        """[unit]: whether each has a value."""
        return ~np.isin(np.arange(len(self.values)), self.unmeasured)

    @property
    def verdict(self) -> str | None:
        """`pass`, `fail` or `inconclusive`, or None if it has not been checked."""
        return self.checks.get("challenge", {}).get("verdict")

    @property
    def summary(self) -> str:
        """The verdict as a sentence: what was removed, and what the model then said."""
        return summary_of(self.checks, self.units)

    @property
    def evidence_indices(self) -> list[int]:
        """The evidence, as indices into `units`."""
        return list(self.checks["challenge"]["top"] if "challenge" in self.checks else self.found or ())

    @property
    def evidence(self) -> list[Unit]:
        """The units that the verdict is about. If it is `pass`, their removal changed the prediction."""
        return [self.units[unit] for unit in self.evidence_indices]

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
            **({} if self.found is None else {"found": list(self.found)}),
            **({"measured": self.measured.tolist()} if self.unmeasured else {}),
            "checks": deepcopy(dict(self.checks)),
        }

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> "TargetResult":
        arrays = ("values", "standard_error", "part_values")
        return cls(
            **{name: data[name] for name in ("label", "score_kind", "score", "baseline_score", "converged", "checks")},
            **{name: frozen(data[name]) for name in arrays if data.get(name) is not None},  # type: ignore[arg-type]
            found=data.get("found"),
            unmeasured=tuple(unit for unit, has_value in enumerate(data.get("measured", ())) if not has_value),
        )


@dataclass(frozen=True, eq=False, kw_only=True, repr=False)
class Explanation:
    """A finished explanation: values by unit and target, the evidence and the verdict, with the prediction.

        result = model.explain("A dull mess.")
        print(result)  # or result.verdict, result.evidence, result.values, result.to_frame()
        heedmap.export(result, "why.html")

    Args:
        task: The kind of model, such as "qa".
        model: Its name.
        method: The method's name.
        settings: How the values were made.
        warnings: Sentences to read with it.
        versions: Of Heedmap and torch, with a hash of the weights.
        inputs: What went in.
        context: What the task's views draw.
        prediction: What came out.
        units: What has values, such as words.
        targets: What is explained, each with its values and checks.
        attention: The maps, where the model has any.
        parts: Finer units, such as tokens. Each names its `unit`.
        experiments: `brief`, `comparison`, `baselines` and `inside`, where they were run.
        input_files: Files that an export must not replace. They are not stored.
    """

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
    parts: Sequence[Unit] = ()
    experiments: Mapping[str, Any] = field(default_factory=dict)
    input_files: Sequence[Path] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "attention", AttentionRecords(self.attention))
        targets = (one if one.units is self.units else replace(one, units=self.units) for one in self.targets)
        object.__setattr__(self, "targets", tuple(targets))

    @property
    def values(self) -> Floats:
        """[unit, target]"""
        return np.stack([target.values for target in self.targets], axis=1)

    @property
    def measured(self) -> NDArray[np.bool_]:
        """[unit, target]: False where a value is 0 only because it was not measured."""
        return np.stack([target.measured for target in self.targets], axis=1)

    @property
    def signed(self) -> bool:
        """Whether values say which way a unit pushes the score, or only how much it matters."""
        return bool(self.settings.get("signed", True))

    @property
    def verdict(self) -> str | None:
        """`pass`, `fail` or `inconclusive`, or None if it has not been checked. Several targets go by proportion."""
        return whole_verdicts(self).get("challenge")

    @property
    def summary(self) -> str:
        """The verdict as a sentence. For several targets it counts their verdicts, and gives the first that agrees."""
        first = next((target for target in self.targets if target.verdict == self.verdict), self.targets[0])
        return f"{tally(self)} {first.summary}" if self.verdict and len(self.targets) > 1 else first.summary

    @property
    def evidence(self) -> list[Unit]:
        """The units that the verdict is about. For several targets, those of each that agrees with it."""
        agreeing = (target for target in self.targets if target.verdict == self.verdict)
        return [self.units[unit] for unit in dict.fromkeys(unit for one in agreeing for unit in one.evidence_indices)]

    def to_frame(self) -> "pd.DataFrame":
        """A row for each unit and target. `value` is NaN where `measured` is false.

        A chat model's rows also have their target's `status`, `support` and `reliance`.
        """
        import pandas as pd  # takes a while, and nothing else here needs it

        places = pd.DataFrame([unit.to_dict() for unit in self.units]).drop(columns="label")
        places = places.rename(columns={"value": "observed", "source": "source_node", "target": "target_node"})
        frames = []
        for number, target in enumerate(self.targets):
            columns = {
                "unit": places.index,
                "label": [unit.label for unit in self.units],
                "target": number,
                "target_label": target.label,
                "value": np.where(target.measured, target.values, np.nan),
                "measured": target.measured,
                "evidence": places.index.isin(target.evidence_indices),
                **target_columns(self, number),
            }
            if target.standard_error is not None:
                columns["standard_error"] = target.standard_error
            frames.append(pd.DataFrame(columns).join(places[places.columns.difference(list(columns), sort=False)]))
        frame = pd.concat(frames, ignore_index=True)
        return frame.astype({"support": float}) if self.task == "chat" else frame

    def to_dict(self, heads: HeadChoice = ()) -> dict[str, Any]:
        """Plain JSON data. Where the attention maps are too large to keep whole, `heads` are kept in full."""
        return {
            "format": _FORMAT,
            "task": self.task,
            "model": self.model,
            "method": self.method,
            "warnings": list(self.warnings),
            **{name: deepcopy(dict(getattr(self, name))) for name in _MAPPINGS},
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
        """What `to_dict` gave, in this release or an earlier one. Damaged data is refused."""
        version = data.get("format") if isinstance(data, dict) else None
        if not isinstance(version, int) or "units" not in data:
            raise InputError("This is not a Heedmap result. Open a JSON file that Heedmap exported.")
        if version > _FORMAT:
            raise InputError(
                f"This result has format {version}, and this Heedmap reads up to {_FORMAT}. Upgrade Heedmap."
            )
        from heedmap.attribution.schema import SavedResult  # pydantic takes a while to import

        SavedResult.checked(data)
        return cls(
            **{name: data[name] for name in ("task", "model", "method", *_MAPPINGS) if name in data},
            warnings=tuple(data["warnings"]),
            units=tuple(map(Unit.from_dict, data["units"])),
            parts=tuple(map(Unit.from_dict, data.get("parts", ()))),
            targets=tuple(map(TargetResult.from_dict, _with_measured(data))),
            attention=tuple(map(record_from_dict, data["attention"])),
        )

    def __repr__(self) -> str:
        shape = f"{len(self.units)} units x {len(self.targets)} targets"
        warnings = f", warnings {list(self.warnings)}" if self.warnings else ""
        return f"<Explanation of {self.model} by {self.method}: {shape}, prediction {dict(self.prediction)}{warnings}>"

    def __str__(self) -> str:
        says = "was given the output" if self.prediction.get("forced") else "predicts"
        lines = [f"{self.model} {says} {_in_words(self.prediction)}"] if self.prediction else []
        if reasoning := self.prediction.get("reasoning"):
            lines += ["Its reasoning, before that:", *(f"  | {line}" for line in reasoning.splitlines())]
        lines += [self.context["credit"]] if self.context.get("credit") else []
        lines += [f"Warning: {warning}" for warning in self.warnings]
        for target, remark in zip_longest(self.targets, self.context.get("remarks", ())[: len(self.targets)]):
            label = self.context["explained"]["answer"] if self.task == "qa" else target.label
            explained = f"the {target.score_kind.replace('_', ' ')} of {_in_words({'answer': label})}"
            lines += [f"{title_of(self.method)}, for {explained}: {_strongest(target)}", f"  {target.summary}"]
            if target.evidence and not target.verdict:
                lines[-1] += f" Auto's evidence is {enumerated([unit.label for unit in target.evidence])}."
            lines += [f"  {remark}"] if remark else []
        if self.verdict and len(self.targets) > 1:
            lines.append(self.summary)
        return "\n".join(map(printable, lines))

    def _repr_html_(self) -> str | None:
        return notebook.display(self)


def target_columns(result: Explanation, target: int) -> dict[str, Any]:
    """For a table: what a part of a chat model's answer relied on, and whether the sources say it."""
    if result.task != "chat":
        return {}
    part = result.context["sentences"][target]
    status = support_status(part.get("supported"), part.get("contradicted", False))
    return {"status": status} | {
        name: part.get(name) for name in ("support", "reliance", "rests_on_documents", "appears_earlier")
    }


def support_status(supported: bool | None, contradicted: bool) -> SupportStatus:
    if supported is None:
        return "not checked"
    return "supported" if supported else "contradicted" if contradicted else "unsupported"


def whole_verdicts(result: Explanation) -> dict[str, str]:
    """Each check's one verdict on all the targets."""
    return {name: overall([target.checks[name] for target in result.targets]) for name in result.targets[0].checks}


def tally(result: Explanation) -> str:
    """The verdicts on an output of several parts, counted."""
    verdicts = judged([target.checks["challenge"] for target in result.targets])
    counts = {
        "it failed for": verdicts.count("fail"),
        "it was inconclusive for": verdicts.count("inconclusive"),
        "there was nothing to judge for": len(result.targets) - len(verdicts),
    }
    rest = "".join(f"; {what} {count}" for what, count in counts.items() if count)
    # Of a chat model's answer, "the evidence was confirmed" would be read as saying that its sources bear it out.
    subject = "What the model relied on" if result.task == "chat" else "The evidence"
    return f"{subject} was confirmed for {verdicts.count('pass')} of the output's {len(result.targets)} parts{rest}."


def deciding_units(target: TargetResult) -> list[int]:
    """The target's evidence, if its removal was seen to change the prediction. Release 0.1 did not look."""
    check = target.checks.get("challenge")
    return target.evidence_indices if check is None or check.get("changes") else []


def frozen(values: Any) -> Floats:
    """A read-only float64 copy."""
    array = np.array(values, dtype=np.float64)
    if not np.isfinite(array).all():
        raise ValueError("some values are not finite numbers")
    array.flags.writeable = False
    return array


def _strongest(target: TargetResult) -> str:
    """The measured units with the largest values, for print."""
    order = np.argsort(-np.abs(target.values), kind="stable")
    shown = order[target.measured[order]][:_SHOWN]
    values = [f"{enumerated([target.units[unit].label])} {target.values[unit]:+.3g}" for unit in shown]
    return ", ".join([*values, f"{len(target.unmeasured):,} not measured"] if target.unmeasured else values)


def _in_words(prediction: Mapping[str, Any]) -> str:
    """Any task's prediction, for print."""
    if prediction.get("answer") == "":
        return "no answer"
    said = next((prediction[key] for key in ("answer", "output", "label") if prediction.get(key)), None)
    if said is None:
        plain = {key: value for key, value in prediction.items() if key != "index" and value not in (None, "")}
        return ", ".join(
            f"{key} {value:.4g}" if isinstance(value, float) else f"{key} {value}" for key, value in plain.items()
        )
    probability = prediction.get("probability")
    return f"“{said}”" + (f" ({percent(probability, rough=True)})" if isinstance(probability, float) else "")


def _with_measured(data: Mapping[str, Any]) -> list[Mapping[str, Any]]:
    """Release 0.1 stored only how many units were measured. The others hold exactly 0 for every target."""
    targets = data["targets"]
    if data["settings"].get("units_measured", len(data["units"])) == len(data["units"]) or "measured" in targets[0]:
        return list(targets)
    measured = np.any([target["values"] for target in targets], axis=0).tolist()
    return [{**target, "measured": measured} for target in targets]
