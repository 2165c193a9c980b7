"""One input on one model, and every question that can be asked of it.

A study is the library's front door. It checks the arguments, takes the model's turn, and keeps the one `Problem` whose
passes all questions share. The work is done in `methods`, `checks`, `experiments` and `internals`.
"""

import json
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from typing import Any, Protocol

from heedmap.attribution.catalogue import (
    DEFAULT_CHECK,
    DEFAULT_METHOD,
    METHODS,
    Checking,
    MethodChoice,
    require_checking,
)
from heedmap.attribution.checks import with_checks
from heedmap.attribution.errors import InputError, require_choice, require_whole
from heedmap.attribution.experiments import baseline_row, brief_evidence, compare_methods, keeping_all_but, switched_off
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.internals.gates import Activations
from heedmap.attribution.internals.heads import (
    ABLATIONS,
    head_importance,
    reference_ablation,
    require_heads,
    with_importance,
    without_heads,
)
from heedmap.attribution.internals.lens import lens
from heedmap.attribution.internals.network import Internals
from heedmap.attribution.internals.patching import Part, Patching
from heedmap.attribution.methods import attribute, is_on_request, name_of, ready_for, refusal, require_method
from heedmap.attribution.methods.base import Attribution, given_values
from heedmap.attribution.methods.layers import with_layer_named
from heedmap.attribution.options import USUAL_HOURS, Options
from heedmap.attribution.problem import Problem
from heedmap.attribution.provenance import Origin, explanation_of, require_same_case, with_options
from heedmap.attribution.recording import is_whole, revived
from heedmap.attribution.storage import existing_paths
from heedmap.attribution.units import Head, Outcome

_ANCHOR_MASKED = (
    "The score is read at a word that was deleted, so for the score and the values that word is masked instead. The "
    "new prediction is for the text without it."
)

Changes = Mapping[str, Any] | str  # arguments that differ from a study's; a text stands for its only text


class _Model(Protocol):
    """What a study needs of a model."""

    @property
    def origin(self) -> Origin: ...

    @property
    def baselines(self) -> Mapping[str, str]: ...

    def problem(self, **inputs: Any) -> Problem: ...

    def counterpart(self, internals: Internals, inputs: Mapping[str, Any], changes: Mapping[str, Any]) -> Internals: ...

    def running(self) -> AbstractContextManager[None]: ...


@dataclass(frozen=True)
class WhatIf:
    """The same targets, explained before and after units were switched off."""

    before: Explanation
    after: Explanation  # its `prediction` is still the one being explained; `outcome` is the new one
    outcome: Outcome | None


class Study:
    """One input on one model, for asking several questions that share their passes. `model.study` makes one.

        study = model.study("A dull mess.")
        result = study.brief(study.explain())

    The methods that take a result return it with more filled in, and refuse one that came from another input or
    another model.

    Args:
        model: What `heedmap.load` or `heedmap.wrap` gave.
        inputs: The input, by the names of the model's arguments.
        problem: Their `Problem`, if it has been built already.
    """

    def __init__(self, model: _Model, inputs: Mapping[str, Any], problem: Problem | None = None) -> None:
        self.model = model
        self.inputs = dict(inputs)
        self._problem = problem
        self._judged: dict[str, Explanation] = {}  # the user's own values, by name
        self._by_class: dict[str, Explanation] = {}  # the latest from each Captum class
        self._recipes: dict[str, tuple[MethodChoice, Options]] = {}  # the objects behind each such result's record
        self._built_on: Origin | None = None  # the model as it was when the problem was built

    @property
    def problem(self) -> Problem:
        """The input as every method sees it, built on first use. `study.problem.units` are what gets values."""
        if self._problem is None:
            with self.model.running():
                self._problem = self._problem or self.model.problem(**self.inputs)  # another thread may have come first
                self._built_on = self.model.origin
        return self._problem

    @property
    def methods(self) -> list[str]:
        """The methods that apply to this model and input."""
        return [name for name in METHODS if not refusal(self.problem, name) or is_on_request(self.problem, name)]

    # Values for the input's units, and tests of them.

    def explain(
        self, method: MethodChoice = DEFAULT_METHOD, *, check: Checking = DEFAULT_CHECK, **options: Any
    ) -> Explanation:
        """Give each unit a value, and test the values on the model.

            study.explain(captum.attr.KernelShap, method_options={"n_samples": 500})

        Args:
            method: One of `methods`, or any Captum attribution class.
            check: As for `check`.
            options: The methods' settings. `method_options` holds the keywords of a class and of its `attribute`.
        """
        chosen = Options.of(options, "explain")
        require_method(method, chosen)
        require_checking(check)
        with self._running():
            result = self._explained(self.problem, method, chosen)
            if not isinstance(method, str):
                self._by_class[result.method] = result
            return self.check(result, check) if check else result

    def check(self, result: Explanation, check: Checking = True) -> Explanation:
        """Test a result on the model, whoever made its values, and fill in each target's `checks`.

            study.check(result).targets[0].checks["deletion"]

        Args:
            result: An explanation from this study.
            check: True for every check, "quick" for only the challenge and completeness, or False for none.
        """
        method, options = self._recipe_of(result)
        with self._extending(result) as problem:
            return with_checks(result, ready_for(problem, method), options, check=check, method=method)

    def judge(
        self, values: Any, name: str = "Your values", *, signed: bool = True, check: Checking = DEFAULT_CHECK
    ) -> Explanation:
        """Test values from anywhere on the model. They then take part in `compare` under their name.

            study.judge([0.1, 2.3, -0.4], name="LIME").summary

        Args:
            values: One for each of `problem.units`, or for each of the model's tokens. With several targets, a column
                for each.
            name: What pages and reports call them.
            signed: False if they say only how much a unit matters, as attention does, and not which way it pushes.
            check: As for `check`.
        """
        if not isinstance(name, str) or not name.strip() or name in METHODS:
            raise InputError(f"name must be a text that is not one of Heedmap's own methods, and {name!r} is not.")
        with self._running():
            result = self._frozen(self.problem, name, given_values(self.problem, values, signed=signed), Options())
            self._judged[name] = result
            return self.check(result, check)

    # Experiments on the input.

    def brief(self, result: Explanation, target: int | None = None) -> Explanation:
        """Find a few units that alone keep the prediction, and a few whose removal changes it: `experiments["brief"]`.

            study.brief(result).experiments["brief"]["sufficient"]

        Args:
            result: An explanation from this study. Its values order the search.
            target: The one whose values do. By default, their sum.
        """
        if target is not None:
            require_whole("target", target, 0, len(result.targets) - 1)
        targets = list(range(len(result.targets))) if target is None else [target]
        with self._extending(result) as problem:
            return _with_experiment(result, "brief", brief_evidence(problem, result, targets))

    def compare(self, result: Explanation, methods: Sequence[MethodChoice] | None = None) -> Explanation:
        """Rank methods by the challenge, best first, and fill in `experiments["comparison"]`.

            rows = study.compare(result, ["auto", captum.attr.Lime]).experiments["comparison"]

        Args:
            result: An explanation from this study. The others take its options, but not its own method's samples.
            methods: Names or Captum classes. By default, all that apply, and the classes that this study has run.
                Values that were judged always take part.
        """
        options, row = _options_of(result), METHODS.get(result.method)
        # A sample is a whole order for Shapley values, and a single pass for other methods.
        shared = options.updated(method_options=None, samples=options.samples if row and not row.is_sampled else None)
        for method in methods or ():
            if not isinstance(method, type | str):
                require_method(method, shared)  # which says what to give instead
        with self._extending(result) as problem:
            usual = [name for name in self.methods if name == result.method or not is_on_request(problem, name)]
            chosen = {name_of(method): method for method in methods or usual}
            given = self._judged | ({} if methods else self._by_class)
            if row is None or options.method_options:
                given[result.method] = result

            def explained(name: str) -> Explanation:
                own = options if name == result.method else shared
                # A copy knows no earlier removals, so that a method is timed for all of its work.
                return given.get(name) or self._explained(replace(problem), chosen[name], own, maps=False)

            rows, left_out = compare_methods(problem, list(chosen | given), explained, options.seed)
        result = _with_experiment(result, "comparison", rows)
        return _with_experiment(result, "not_compared", left_out) if left_out else result

    def compare_baselines(self, result: Explanation) -> Explanation:
        """Run the result's method from each of the model's baselines, and fill in `experiments["baselines"]`.

            [row["correlations"] for row in study.compare_baselines(result).experiments["baselines"]]

        Args:
            result: An explanation from this study. Each baseline's ranking is correlated with it, for each target.
        """
        if len(self.model.baselines) < 2:
            raise InputError("This model has only one baseline.")
        method, options = self._recipe_of(result)
        if method is None:
            raise InputError(f"This study cannot make {result.method} again. Give a result of its own explain.")
        if "baselines" in (options.method_options or {}):
            raise InputError("This result has baselines of its own in method_options, so the model's change nothing.")
        rows = []
        for baseline in self.model.baselines:
            with self._extending(result):
                problem = self.model.problem(**{**self.inputs, "baseline": baseline})
                rows.append({"baseline": baseline, **baseline_row(result, problem, method, options)})
        return _with_experiment(result, "baselines", rows)

    def without_units(self, units: Collection[int], method: MethodChoice = DEFAULT_METHOD, **options: Any) -> WhatIf:
        """Remove units, and explain the same targets before and after.

            change = study.without_units([2, 3])
            change.outcome.text, change.after.values

        Args:
            units: Their indices in `problem.units`.
            method: As for `explain`. One that cannot run on what is left gives way to `auto`.
            options: As for `explain`.
        """
        chosen = Options.of(options, "explain")
        require_method(method, chosen)
        with self._running():
            problem = self.problem
            keep = keeping_all_but(problem, units)
            changed = switched_off(problem, keep)
            if refusal(changed, method, chosen):
                method, chosen = DEFAULT_METHOD, chosen.updated(method_options=None)
            before, after = (self._explained(one, method, chosen) for one in (problem, changed))
            if set(units) & set(problem.layout.anchors):
                after = replace(after, warnings=(*after.warnings, _ANCHOR_MASKED))
            return WhatIf(before, after, problem.outcomes_keeping(keep)[0] if problem.removal.predict else None)

    # Experiments inside the network.

    @property
    def inside(self) -> list[str]:
        """What `patch` takes as `over` on this model, and "lens" if it has one."""
        with self._running():
            internals = self.problem.with_maps().internals
            return internals.available() if internals else []

    def with_attention(self, result: Explanation) -> Explanation:
        """Fill in `attention`, which a chat model, and your own module on a long input, make only on request.

            study.with_attention(result).attention[0]

        Args:
            result: An explanation from this study.
        """
        with self._extending(result) as problem:
            if (mapped := problem.with_maps()).attention is None:
                raise InputError("This model gives no attention maps on this input.")
            return replace(result, attention=mapped.attention_records())

    def head_importance(self, ablation: str = "mean", references: Sequence[Changes] = ()) -> dict[Head, list[float]]:
        """For each head, how far each target's score falls when its output alone is replaced.

            effects = study.head_importance("resample", references=["A warm film.", "A slow film."])

        Args:
            ablation: "mean" gives a head its mean output over the references, or with none over this input's own
                positions; a head that has no such mean is switched off. "resample" gives it each reference's output in
                turn, and averages the effects. "zero" switches it off.
            references: Other inputs, each a text or the arguments that differ.
        """
        require_choice("ablation", ablation, ABLATIONS)
        if isinstance(references, str | Mapping) or (ablation == "zero" and references):
            raise InputError('references is a list of other inputs, for ablation="mean" or "resample".')
        if ablation == "resample" and not references:
            raise InputError("Resample ablation takes heads' outputs from other inputs. Give them as references.")
        with self._running():
            problem = self.problem
            if references:
                clean = Activations.of(problem, "heads")
                return reference_ablation(clean, ablation, [self._counterpart(clean, other) for other in references])
            return dict(zip(require_heads(problem).heads, head_importance(problem, ablation).tolist(), strict=True))

    def rank_heads(self, result: Explanation) -> Explanation:
        """Fill in the `importance` of each group of attention maps, by which every view then sorts the heads.

            study.rank_heads(result).attention[0].importance  # [layer, head, target]

        Args:
            result: An explanation from this study.
        """
        with self._extending(result) as problem:
            is_lacking = problem.mapped and not result.attention
            return with_importance(self.with_attention(result) if is_lacking else result, self.head_importance())

    def without_heads(self, heads: Collection[Head]) -> tuple[Outcome, list[float]]:
        """The prediction, and each target's score, with some heads switched off together.

            outcome, scores = study.without_heads([heedmap.Head("Self-attention", layer=0, head=3)])

        Args:
            heads: Any of those that `head_importance` lists.
        """
        with self._running():
            return without_heads(self.problem, heads)

    def patch(
        self,
        corrupted: Changes | None = None,
        over: str = "heads",
        exact: bool = False,
        *,
        without: Collection[int] = (),
        max_hours: float = USUAL_HOURS,
    ) -> Explanation:
        """Activation patching: how far the score falls when each part takes its activation from a corrupted input.

            study.patch(corrupted={"source": "When Mary and John left, Mary gave a drink to"}, over="heads")

        Args:
            corrupted: A text, or the arguments that differ. Its tokens must line up with the input's.
            over: The parts: "heads", or at each position "mlps" or "residual".
            exact: Really patch every part. Otherwise gradients estimate them, and the strongest are really patched.
            without: In place of `corrupted`, the indices of units to set to their baseline.
            max_hours: Work that its first passes show to need longer is refused.
        """
        with self._running():
            changes = self._named(corrupted) if corrupted is not None else {"without": self._labels(without)}
            patching = self._patching(corrupted, without, over)
            return patching.explained(self._origin, changes, exact=bool(exact), max_hours=max_hours)

    def patch_together(
        self,
        parts: Collection[Part],
        corrupted: Changes | None = None,
        over: str = "heads",
        *,
        without: Collection[int] = (),
    ) -> dict[str, Any]:
        """Patch several parts at once.

            study.patch_together([(8, 6), (8, 10)], corrupted)["shares"]

        Args:
            parts: Each a unit's index in the result of `patch`, or a layer with its head or position.
            corrupted: As for `patch`.
            over: As for `patch`.
            without: As for `patch`.

        Returns:
            Their `units`, how far each target's score `falls`, and its `shares` of the fall on the corrupted input.
        """
        with self._running():
            return self._patching(corrupted, without, over).together(parts)

    def lens(self, target: int = 0, top: int = 5) -> Explanation:
        """The logit lens: what the model would output from each layer and position, through its own norm and head.

            [(unit.label, unit.top, unit.rank) for unit in study.lens().units]

        Args:
            target: The one whose probability is each unit's value, and whose `rank` it gives.
            top: How many of the likeliest outputs each unit lists.
        """
        with self._running():
            return lens(self.problem, self._origin, target, top)

    @property
    def _origin(self) -> Origin:
        return self._built_on or self.model.origin

    @contextmanager
    def _running(self) -> Iterator[None]:
        """The model, ready to run. Passes that were kept are dropped if its owner has since trained it further."""
        with self.model.running():
            if self._built_on is not None and self._built_on != self.model.origin:
                self._problem, self._built_on, self._judged, self._by_class = None, None, {}, {}
            yield

    @contextmanager
    def _extending(self, result: Explanation) -> Iterator[Problem]:
        """The problem, with the model ready to run, for a result that really is about them."""
        with self._running():
            require_same_case(result, self.problem, self._origin)
            yield self.problem

    def _explained(self, problem: Problem, method: MethodChoice, options: Options, *, maps: bool = True) -> Explanation:
        if options.method_options:
            options = options.updated(method_options=with_layer_named(options.method_options, problem.network))
        result = self._frozen(problem, name_of(method), attribute(problem, method, options), options, maps=maps)
        if not isinstance(method, str) or options.method_options:
            self._recipes[_record_of(result)] = method, options
        return result

    def _frozen(
        self, problem: Problem, method: str, attribution: Attribution, options: Options, *, maps: bool = True
    ) -> Explanation:
        result = explanation_of(problem, method, attribution, self._origin, maps=maps)
        result = problem.reviewed(result) if problem.reviewed and maps else result
        files = [path.resolve() for path in existing_paths(self.inputs.values())]
        return replace(with_options(result, options), input_files=files)

    def _recipe_of(self, result: Explanation) -> tuple[MethodChoice | None, Options]:
        """The method and options that make a result again. The method is None where its record is not enough."""
        if recipe := self._recipes.get(_record_of(result)):
            return recipe
        options, record = _options_of(result), result.settings.get("captum")
        if not is_whole(options.method_options or {}):
            return None, options
        if result.method in METHODS:
            return result.method, options
        return revived(record.get("class")) if isinstance(record, Mapping) else None, options

    def _patching(self, corrupted: Changes | None, without: Collection[int], over: str) -> Patching:
        """Against a corrupted input, or against this one without some units."""
        if (corrupted is None) == (len(without) == 0):
            raise InputError("Patching needs a second input. Give corrupted or the units to go without, but not both.")
        clean = Activations.of(self.problem, over)
        if corrupted is None:
            return Patching(clean, clean.internals.keeping(keeping_all_but(self.problem, without)))
        return Patching(clean, self._counterpart(clean, corrupted))

    def _counterpart(self, clean: Activations, changes: Changes) -> Internals:
        return self.model.counterpart(clean.internals, self.inputs, self._named(changes))

    def _named(self, changes: Changes) -> Mapping[str, Any]:
        """Changes by the names of their arguments. A plain text stands for the input's only text."""
        if isinstance(changes, Mapping):
            return changes
        texts = [name for name in dict.fromkeys(unit.kind for unit in self.problem.units) if name in self.inputs]
        if not isinstance(changes, str) or len(texts) != 1:
            raise InputError(f"Say which argument differs, as in {{{(texts or ['name'])[-1]!r}: ...}}.")
        return {texts[0]: changes}

    def _labels(self, units: Collection[int]) -> list[str]:
        keep = keeping_all_but(self.problem, units)[0].tolist()
        return [unit.label for unit, stays in zip(self.problem.units, keep, strict=True) if not stays]


def _options_of(result: Explanation) -> Options:
    """The options that a result was asked for with."""
    if not isinstance(result, Explanation):
        raise InputError(f"Give a result of this study's explain first, and not {type(result).__name__}.")
    return Options.of(result.settings.get("options", {}))


def _record_of(result: Explanation) -> str:
    """What tells one run of a Captum class from another."""
    return json.dumps([result.method, result.settings.get("captum"), result.settings.get("options")], sort_keys=True)


def _with_experiment(result: Explanation, name: str, found: object) -> Explanation:
    return replace(result, experiments={**result.experiments, name: found})
