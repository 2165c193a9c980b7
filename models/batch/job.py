"""What a batch does with the model, in whichever process holds that: each input becomes a row."""

import json
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import torch

from heedmap.attribution import progress
from heedmap.attribution.arguments import Argument
from heedmap.attribution.catalogue import Checking, MethodChoice, require_checking
from heedmap.attribution.checks import with_checks
from heedmap.attribution.errors import GpuMemoryError, InputError, Question, ServerError
from heedmap.attribution.explanation import Explanation, whole_verdicts
from heedmap.attribution.internals.heads import head_importance
from heedmap.attribution.methods import attribute, name_of, ready_for, require_method
from heedmap.attribution.options import OPTIONS, Options
from heedmap.attribution.problem import Layout, Problem, sum_by_owner
from heedmap.attribution.provenance import SAME_VALUES, Origin, change_in, explanation_of, with_options
from heedmap.attribution.removal.cache import removable_units
from heedmap.attribution.study import Study
from heedmap.models.batch.columns import SUPPORT, Item
from heedmap.models.batch.folder import PATCHING, Batch, Row, storable
from heedmap.models.batch.labels import LABEL_NUMBERS
from heedmap.models.batch.representation import recording
from heedmap.models.batch.resume import Settings
from heedmap.models.batch.scoring import EITHER, Scoring
from heedmap.models.core.model import Model

PART_STAGE = "Explaining a part"
ASKED = "_question"  # in a failed row on its way to the folder, the Question that it failed with
_CORRUPTED = "corrupted"  # the field that an input is patched from
PATCHING_FIELDS = {PATCHING: Argument(name=PATCHING), _CORRUPTED: Argument(name=_CORRUPTED, type=dict, required=True)}
_HEAD_SAMPLE = 20  # the sample is the first 20 inputs and every 20th after them
# What one bad input can cause. Anything else, such as a cancellation, stops the run.
INPUT_FAULTS = (ValueError, TypeError, LookupError, AttributeError, ArithmeticError, OSError, RuntimeError)
# A server or a GPU in this state fails later inputs too, and a stopped run can go on where it was.
STOPPING = (ServerError, GpuMemoryError, torch.OutOfMemoryError, torch.AcceleratorError)


@dataclass(frozen=True)
class Job:
    """What a run does with the model, in whichever process holds that. Inputs come by their positions."""

    settings: Settings
    scoring: Scoring
    weights: str | None  # their hash when the run began

    def rows(self, model: Model[Any, Any], items: Mapping[int, Item]) -> list[Row]:
        """One for each input, in order. A bad input gets its `error`, and the rest go on."""
        model = model.tasks[self.settings.task]
        with model.running():
            origin = model.origin
            if origin.versions.get("weights_sha256") != self.weights:
                raise InputError(f"The workers hold different weights for {origin.model}. Copy the same to each.")
            return self._rows(partial(self._explained_row, model, origin), items)

    def predicted_rows(self, model: Model[Any, Any], items: Mapping[int, Item]) -> list[Row]:
        """With predictions alone. `predict` refuses some inputs that `explain` takes, so none counts as failed yet."""
        model = model.tasks[self.settings.task]

        def predicted(position: int, item: Item) -> Row:
            inputs = self._inputs(item)
            return bare_row(position, item) | self.scoring.predicted_row(model.predict(**inputs), inputs, item.label)

        with model.running():
            rows = self._rows(predicted, items)
        return [row if row["error"] is None else bare_row(row["position"], items[row["position"]]) for row in rows]

    def outdated(
        self, model: Model[Any, Any], items: Mapping[int, Item], stored: Sequence[Row], batch: Batch
    ) -> list[int]:
        """The positions to explain again, of `stored` rows that this model may not have made.

        Each costs one pass, and the first is explained whole. The run is refused if the model gives another result.
        """
        model = model.tasks[self.settings.task]
        outdated = [row["position"] for row in stored if not row["method"]]
        with model.running():
            for at, row in enumerate(row for row in stored if row["method"]):
                progress.report(PART_STAGE, 0, 0)  # where a run is cancelled
                result, item = Explanation.from_dict(json.loads(row["explanation"])), items[row["position"]]
                problem, (method, _, options) = model.problem(**self._inputs(item)), self._method(item)
                if change := change_in(result, problem, None if at else attribute(problem, method, options).values):
                    raise InputError(
                        f"{batch.folder} holds results of {batch.manifest['model']} as it was before its settings, "
                        f"tokenizer or code changed (for input {item.id[:40]!r}, {change}). Choose another folder."
                    )
                if not (self._is_marked_alike(row, item, result) and _has_same_heads(row, problem)):
                    outdated.append(row["position"])
        return outdated

    def _rows(self, make: Callable[[int, Item], Row], items: Mapping[int, Item]) -> list[Row]:
        rows: list[Row] = []
        for position, item in items.items():
            progress.report(PART_STAGE, len(rows), len(items))
            rows.append(self._row(make, position, item))
        return rows

    def _row(self, make: Callable[[int, Item], Row], position: int, item: Item) -> Row:
        if item.error:
            return bare_row(position, item, item.error)
        try:
            return make(position, item)
        except STOPPING:
            raise
        except Question as question:
            # Rows that are left out for a doubt would bias the rest, so the run stops until it is settled. Only what
            # has no answer for all inputs, such as a missing text, is that input's own fault.
            about = "" if question.argument == LABEL_NUMBERS else f"Input {item.id[:40]!r}: "
            asked = Question(about + question.doubt, question.argument, question.choices, question.flag)
            if question.choices and question.argument not in self.scoring.of_one_input:
                raise asked from None
            return bare_row(position, item, str(question)) | {ASKED: asked}
        except InputError as error:
            return bare_row(position, item, str(error))
        except INPUT_FAULTS as error:
            return bare_row(position, item, f"{type(error).__name__}: {error}")

    def _explained_row(self, model: Model[Any, Any], origin: Origin, position: int, item: Item) -> Row:
        settings, inputs = self.settings, self._inputs(item)
        method, check, options = self._method(item)
        with recording() as representation:
            problem = model.problem(**inputs)
        problem = ready_for(problem, method)
        result = explanation_of(problem, name_of(method), attribute(problem, method, options), origin, maps=False)
        result = problem.reviewed(result) if problem.reviewed else result
        result = with_checks(with_options(result, options), problem, options, check=check, method=method)
        if patching := settings.arguments.get(PATCHING):
            patched = Study(model, inputs, problem).patch(settings.given_to(item).get(_CORRUPTED), **patching)
            result = replace(result, experiments={"inside": [patched.to_dict()]})
        row = bare_row(position, item) | self.scoring.row(result, item.label) | _explanation_columns(result)
        protected = sorted(set(range(len(problem.units))).difference(removable_units(problem)))
        row |= {"arguments": settings.as_json(item), "protected": protected, "representation": representation or None}
        row["at_baseline"] = self._features_at_baseline(result, problem)
        is_sampled = position < _HEAD_SAMPLE or position % _HEAD_SAMPLE == 0
        is_sampled &= settings.heads == "sample" and not problem.mapped  # large maps are made only on request
        return row | _heads(problem) if settings.heads == "all" or is_sampled else row

    def _features_at_baseline(self, result: Explanation, problem: Problem) -> list[str]:
        layout = problem.layout.parts or problem.layout  # a module's positions are made of its features' cells
        if not (idle := units_at_baseline(problem, layout)):
            return []
        names = [self.scoring.feature(result, unit) for unit in layout]
        others = {name for unit, name in enumerate(names) if unit not in idle}
        return sorted(storable(name) for name in set(names) - others if name)

    def _inputs(self, item: Item) -> dict[str, Any]:
        """The task's own arguments."""
        # The support model is named, since a worker's environment may have another.
        given = {name: one for name, one in self.settings.defaults.items() if name == SUPPORT}
        return task_inputs(given | self.settings.given_to(item))

    def _method(self, item: Item) -> tuple[MethodChoice, Checking, Options]:
        settings = self.settings
        return method_in({"method": settings.method, "check": settings.check, **settings.given_to(item)})

    def _is_marked_alike(self, row: Row, item: Item, result: Explanation) -> bool:
        try:
            marked = bare_row(row["position"], item) | self.scoring.row(result, item.label)
        except InputError:
            return False
        return all(marked.get(name) == row.get(name) for name in ("label", "correct"))


def units_at_baseline(problem: Problem, layout: Layout) -> frozenset[int]:
    """Those whose removal leaves the input as it is."""
    if problem.removal.deletes:
        return frozenset()
    offsets = torch.cat([x[0].reshape(x.shape[1], -1).abs().sum(dim=1) for x in problem.offsets])
    return frozenset(sum_by_owner(offsets, layout.owners, len(layout)).eq(0).nonzero().flatten().tolist())


def task_inputs(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """A row's arguments, less those that say how it is explained."""
    others = (*OPTIONS, *(PATCHING_FIELDS if PATCHING in arguments else ()))
    return {name: value for name, value in arguments.items() if name not in others}


def method_in(arguments: Mapping[str, Any]) -> tuple[MethodChoice, Checking, Options]:
    """The method, the check and the options among the arguments of `explain`. A bad one is refused."""
    options = {name: value for name, value in arguments.items() if name in OPTIONS}
    method, check = options.pop("method"), options.pop("check")
    chosen = Options.of(options)
    require_method(method, chosen)
    return method, require_checking(check), chosen


def bare_row(position: int, item: Item, error: str | None = None) -> Row:
    """What is known without the model."""
    label = EITHER.join(map(str, item.label)) if isinstance(item.label, list | tuple) else item.label
    return {
        "position": position,
        "id": storable(item.id),
        "error": None if error is None else storable(" ".join(error.split())),
        "label": None if label is None else storable(str(label)),
        "slices": {storable(name): storable(value) for name, value in item.slices.items()},
    }


def _explanation_columns(result: Explanation) -> Row:
    """Where there are several targets, such as output tokens, scores and values are summed over them."""
    targets = result.targets
    complete = targets[0].baseline_score is not None
    return {
        "method": result.method,
        "signed": result.signed,
        "score": sum(target.score for target in targets),
        "baseline_score": sum(target.baseline_score or 0 for target in targets) if complete else None,
        "converged": all(target.converged for target in targets) if complete else None,
        "verdict": result.verdict,
        "summary": result.summary if result.verdict else None,
        "evidence": [unit.label for unit in result.evidence],
        "failed_checks": sorted(name for name, verdict in whole_verdicts(result).items() if verdict == "fail"),
        "warnings": list(result.warnings),
        "units": [unit.label for unit in result.units],
        "values": pa.array(result.values.sum(axis=1), mask=~result.measured.any(axis=1)).to_pylist(),
        # `to_dict` would copy the context, which takes longer than writing it out.
        "explanation": json.dumps(replace(result, context={}).to_dict() | {"context": dict(result.context)}),
    }


def _has_same_heads(row: Row, problem: Problem) -> bool:
    """So that one batch never averages estimates of two kinds of ablation."""
    if not (stored := row.get("head_values")):
        return True
    values = _heads(problem).get("head_values", [])
    return len(values) == len(stored) and np.allclose(values, stored, atol=SAME_VALUES * np.abs(stored).max() + 1e-6)


def _heads(problem: Problem) -> Row:
    with suppress(InputError):  # maps that do not fit cost a row only its heads
        problem = problem.with_maps()
    if problem.internals is None:
        return {}
    names = [f"{head.maps}/{head.layer}/{head.head}" for head in problem.internals.heads]
    return {"heads": names, "head_values": head_importance(problem, exact=False).sum(dim=1).tolist()}
