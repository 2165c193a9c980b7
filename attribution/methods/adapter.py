"""The one way from a Captum class to an attribution, for Heedmap's own methods and for the user's.

Captum needs a function and tensors. A perturbation method gets one switch for each unit, behind which units are really
removed. Every other method gets the model's own numbers, such as word vectors. What it returns has a value at each
*place*: a switch, a position of the input, or a position of a layer. Those are then summed by unit.
"""

import copy
import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from heedmap.attribution import progress
from heedmap.attribution.errors import InputError, is_out_of_memory, require_whole
from heedmap.attribution.methods.base import Attribution, allowed_miss, removal_name
from heedmap.attribution.methods.baselines import GIVEN, given_baselines
from heedmap.attribution.methods.classes import COUNTS, CaptumCall
from heedmap.attribution.methods.fits import FitWithHalves, in_pairs, instability
from heedmap.attribution.methods.isolation import Generators, hookable
from heedmap.attribution.methods.layers import Places, layer_of, places_in, require_spread, size_of
from heedmap.attribution.options import Options
from heedmap.attribution.problem import Problem, sum_by_owner, within_memory
from heedmap.attribution.progress import TooSlowError
from heedmap.attribution.removal.cache import scores_and_margins

_NOISE = 0.15  # NoiseTunnel's, as a share of the input's size. Captum's default of 1 would drown a word vector
_FIT_SAMPLES, _FIT_SAMPLES_PER_UNIT = 128, 4  # Lime's and KernelShap's. Captum's 25 are fewer than most texts' words
_LARGEST_FIT = 2**26  # samples times units
_LASSO_TAKES = 0.04  # off each of Lime's values: its default penalty of 0.01, over a switch's variance
_WORTH_TELLING = 0.05  # of the attribution, at places that belong to no unit
# What a wrong option, or a network that a method cannot follow, raises inside Captum.
_FAULTS = (ArithmeticError, AssertionError, AttributeError, LookupError, RuntimeError, TypeError, ValueError)

Score = Callable[..., Tensor]  # a batch of each input -> [batch, target]


def captum_attribution(
    problem: Problem,
    method: type,
    options: Options,
    *,
    stage: str,
    score: Score | None = None,
    paired: bool = False,
    **defaults: Any,
) -> Attribution:
    """Run a Captum class on every target.

    Args:
        problem: What is explained.
        method: The class.
        options: Their `method_options` are its keywords, and their `steps`, `samples` and `seed` count too.
        stage: What progress reports call the work.
        score: Stands in for the problem's, and must give the same values.
        paired: Whether KernelShap follows each sample by its complement, where it has several for each unit.
        defaults: Keywords for the class, which `options` override.
    """
    call = _with_defaults(CaptumCall.of(method, defaults | (options.method_options or {})), problem, options)
    paired = (
        paired
        and call.is_a("KernelShap")
        and call.stated("n_samples") >= _FIT_SAMPLES_PER_UNIT * len(problem.free_units)
    )
    run = _Run(problem, call, options, stage, score or problem.score, paired=paired)
    try:
        return within_memory(run.attribution, problem.chunk)
    except (InputError, torch.AcceleratorError):
        raise
    except _FAULTS as error:
        if error is run.cancelled_by or is_out_of_memory(error):
            raise
        cause = f"{type(error).__name__}: {' '.join(str(error).split())[:300].rstrip('.')}"
        blamed = " with these method_options" if options.method_options else ""
        raise InputError(f"{call.name} cannot run on this model{blamed} ({cause}).") from error


def reading_all(inputs: Sequence[Tensor], scores: Tensor) -> Tensor:
    """The same scores. Captum refuses an input that they do not read, so each adds exactly 0 to them."""
    return scores + sum(x[:0].sum() for x in inputs if x.requires_grad)


class _Run:
    """One class on one problem: what Captum is given, the calls to it, and the way back to units."""

    def __init__(
        self, problem: Problem, call: CaptumCall, options: Options, stage: str, score: Score, *, paired: bool
    ) -> None:
        self.problem, self.call, self.options, self.stage, self.paired = problem, call, options, stage, paired
        self.keywords = {key: _as_captum_takes(key, value) for key, value in call.options.items()}
        self.inputs: tuple[Tensor, ...]
        self.baselines: tuple[Tensor, ...]
        if call.on_switches:
            free = torch.tensor(problem.free_units, dtype=torch.long)
            switches = torch.ones(1, len(free), dtype=problem.scores.dtype)
            self.inputs, self.baselines = (switches,), (switches * 0,)
            self.score: Score = partial(_switched, problem, free)
            self.places = Places(free)
        else:
            given = call.options.get("baselines")
            self.inputs = problem.inputs
            self.baselines = problem.baselines if given is None else given_baselines(problem, given)
            self.score = score
            self.places = Places(problem.unit_of, torch.arange(len(problem.unit_of), device=problem.device))
        self.are_vectors = any(x[0, 0].numel() > 1 for x in self.inputs if x.shape[1])
        self.rows_done = self.rows_expected = 0
        self.halves_apart: dict[int, float] = {}  # by target, for a class that fits its values
        self.has_delta = False  # Captum's word for a claim of completeness, which only a built object gives
        self.cancelled_by: Exception | None = None  # what a listener raised, which is no fault of the class

    def attribution(self, chunk: int) -> Attribution:
        problem, call = self.problem, self.call
        if "layer" in call.options:
            self.keywords["layer"] = layer_of(problem.network, call.options["layer"])
        if call.on_layer:
            self._find_places_in_layer()
        by_place, errors = self._all_targets(chunk)
        require_spread(self.places, by_place)
        units, positions = self.places.units, self.places.positions
        result = Attribution(
            sum_by_owner(by_place, units, len(problem.units)),
            None if positions is None else sum_by_owner(by_place, positions, sum(problem.lengths)),
            standard_error=errors if errors.isfinite().all() and not self._gives_lengths else None,
            measured=sorted(set(units.tolist()) - {-1}) if call.on_switches or call.on_layer else None,
            signed=bool(getattr(call.method, "signed", True)) and not (call.drops_sign or self._gives_lengths),
            baseline_name=self._baseline_name(),
            settings=call.settings(self.options.seed) | ({"paired": True} if self.paired else {}),
            warnings=self._warnings(by_place),
        )
        claims_completeness = call.always_adds_up or self.has_delta
        return self._with_completeness(result) if claims_completeness and call.can_add_up else result

    def _find_places_in_layer(self) -> None:
        """A subclass may choose its layer itself, so that is read from the object."""
        problem, call = self.problem, self.call
        with hookable(self.score, problem.network) as forward:
            layer = layer_of(problem.network, call.built(forward, self.keywords).method.layer)
            self.places = places_in(problem, layer, at_input=bool(call.stated("attribute_to_layer_input")))
        self.are_vectors = math.prod(self.places.shape) > math.prod(self.places.shape[at] for at in self.places.axes)
        if call.is_a("LayerGradCam") and self.places.axes == (1,):
            raise InputError(
                "LayerGradCam takes a layer's axis 1 for its channels, and this layer has its positions there. Use "
                "LayerGradientXActivation."
            )
        if call.is_a("LayerFeatureAblation"):
            self.keywords["layer_mask"] = self.places.feature_mask()

    def _all_targets(self, chunk: int) -> tuple[Tensor, Tensor]:
        """The values [place, target], and each unit's standard error [unit, target]."""
        problem, call, targets = self.problem, self.call, range(len(self.problem.targets))
        # These give every target's values from the same removals. Others are run for each, and the cache answers them.
        together = call.on_switches and call.is_stock("FeatureAblation", "ShapleyValueSampling")
        groups = [list(targets)] if together else [[target] for target in targets]
        self.rows_done = 0
        self.rows_expected = call.rows(len(self.places.units.unique())) * (1 if call.on_switches else len(groups))
        means, errors = zip(*(self._mean(self._samples(group, chunk)) for group in groups), strict=True)
        return torch.cat(means, dim=1).to(problem.scores), torch.cat(errors, dim=1).to(problem.scores)

    def _mean(self, samples: Iterator[Tensor]) -> tuple[Tensor, Tensor]:
        """The mean at each place, and each unit's standard error, which one sample leaves as NaN."""
        by_unit = partial(sum_by_owner, owners=self.places.units, count=len(self.problem.units))
        count = 0
        total = squares = torch.zeros((), dtype=torch.float64)
        for some in samples:
            count += some.shape[-1]
            total = total + some.sum(dim=-1)
            squares = squares + by_unit(some).square().sum(dim=-1)
        mean = total / count
        spread = (squares / count - by_unit(mean).square()).clamp(min=0)
        return mean, (spread / (count - 1)).sqrt() if count > 1 else spread * math.nan

    def _samples(self, targets: list[int], chunk: int) -> Iterator[Tensor]:
        """Captum's values, as [place, target, some samples]. Every target gets the same random draws."""
        call = self.call
        if not len(self.places.units):
            yield torch.zeros(0, len(targets), 1, dtype=torch.float64)
            return
        generators = Generators(call.draws_from, self.options.seed, self.problem.device)

        def forward(*inputs: Tensor) -> Tensor:
            with generators.handed_back():
                self._report(len(inputs[0]))
                return reading_all(inputs, self.score(*inputs)[:, targets])

        # Single samples bound the memory, and give a standard error. To Captum each is one example of a batch.
        count = call.stated("n_samples") if call.averages_samples else 1
        at_once = 1 if call.on_switches else chunk
        for done in range(0, count, at_once):
            rows = min(at_once, count - done)
            inputs = [x.detach().expand(rows, *x.shape[1:]).clone() for x in self.inputs]
            inputs = [x.requires_grad_(not call.on_switches) for x in inputs]
            with self._as_forward_func(forward) as forward_func, generators.lent():
                built = call.built(forward_func, self._keywords(chunk, len(targets)))
                if fits := call.is_stock("Lime"):
                    built.method.interpretable_model = FitWithHalves(built.method.interpretable_model)
                if self.paired:
                    built.method.perturb_func = in_pairs(built.method.perturb_func)
                found = built.attribute(_as_given(inputs))
            if fits:
                self.halves_apart[targets[0]] = built.method.interpretable_model.apart
            self.has_delta = bool(built.method.has_convergence_delta())
            by_place = self._by_place(found, rows * len(targets))
            yield by_place.cpu().double().unflatten(0, (rows, len(targets))).permute(2, 1, 0)

    @contextmanager
    def _as_forward_func(self, forward: Score) -> Iterator[Score]:
        """Only a class that may hook the network gets it, since nobody else can use the model until it is done."""
        if self.call.may_hook:
            with hookable(forward, self.problem.network) as module:
                yield module
        else:
            yield forward

    def _report(self, rows: int) -> None:
        try:
            progress.report(self.stage, min(self.rows_done, self.rows_expected), self.rows_expected)
        except Exception as error:
            self.cancelled_by = error
            raise
        self.rows_done += rows

    def _keywords(self, chunk: int, targets: int) -> dict[str, Any]:
        """The user's keywords, with those that follow from the problem."""
        call, baselines = self.call, self.baselines
        if call.is_a("DeepLiftShap") and len(baselines[0]) == 1:
            baselines = tuple(torch.cat([x, x]) for x in baselines)  # it insists on several
        rows_of_a_sample = call.stated("n_samples", 1) * (2 if call.is_a("DeepLift") else 1)
        ours = {
            "target": 0 if targets == 1 else None,
            "internal_batch_size": max(chunk, 2) if call.is_a("LayerConductance") else chunk,
            "perturbations_per_eval": chunk,
            "nt_samples_batch_size": max(chunk // rows_of_a_sample, 1),
        }
        keywords = {key: value for key, value in ours.items() if key in call.takes} | self.keywords
        if "baselines" in call.takes:
            keywords["baselines"] = _as_given(baselines)
        if "interpretable_model" in keywords:  # fitting changes it, and the user may pass it again
            keywords["interpretable_model"] = copy.deepcopy(keywords["interpretable_model"])
        if call.averages_samples:
            keywords["n_samples"] = 1
        return keywords

    def _by_place(self, found: Any, rows: int) -> Tensor:
        """[row, place], from what `attribute` returned."""
        call, places = self.call, self.places
        parts = list(found) if isinstance(found, tuple | list) else [found]
        if call.on_layer:
            vectors = [places.arranged(parts[0])]  # the states, where a layer also returns other tensors
            fits = vectors[0].shape[:2] == (rows, len(places.units))
        else:
            sizes = [part.numel() if isinstance(part, Tensor) else None for part in parts]
            fits = sizes == [rows * x.numel() for x in self.inputs]
            pairs = zip(parts, self.inputs, strict=True) if fits else ()
            vectors = [places.arranged(part.reshape(rows, *x.shape[1:])) for part, x in pairs]
        if not fits:
            raise InputError(f"{call.name}'s attribute must return tensors shaped like those that it explains.")
        if call.is_a("LayerFeatureAblation"):  # it writes a unit's value on each of the unit's numbers
            return vectors[0].detach().mean(dim=-1) / (places.units + 1).bincount()[places.units + 1]
        reduce = torch.linalg.vector_norm if self._gives_lengths else torch.sum
        return torch.cat([reduce(some.detach(), dim=-1) for some in vectors], dim=1)

    @property
    def _gives_lengths(self) -> bool:
        """A vector's derivatives have no common sign, and behind a layer norm they sum to exactly zero."""
        call = self.call
        return call.is_a("LayerActivation") or (call.is_slope and self.are_vectors and not call.drops_sign)

    def _baseline_name(self) -> str:
        if "baselines" in self.call.options:
            return GIVEN
        return removal_name(self.problem) if self.call.on_switches else ""

    def _warnings(self, by_place: Tensor) -> tuple[str, ...]:
        call, nouns = self.call, self.problem.layout.nouns
        if call.is_stock("Lime"):
            return tuple(filter(None, [self._doubt_about_fit(by_place)]))
        if not call.on_layer and "baselines" not in call.options:
            return ()
        outside = float(by_place[self.places.units < 0].abs().sum() / by_place.abs().sum().clamp(min=1e-30))
        warning = f"{outside:.0%} of the attribution is not on the {nouns} but on special tokens, and is not shown."
        return (warning,) if outside > _WORTH_TELLING else ()

    def _doubt_about_fit(self, values: Tensor) -> str | None:
        call, samples, nouns = self.call, self.call.stated("n_samples"), self.problem.layout.nouns
        if samples <= len(values):
            return f"{samples:,} samples cannot tell {len(values):,} {nouns} apart. Take several for each."
        has_lasso = not call.is_a("KernelShap") and "interpretable_model" not in call.options
        if has_lasso and (values.abs() < 4 * _LASSO_TAKES).all():
            return (
                f"Lime's default Lasso penalty takes about {_LASSO_TAKES} off every value and sets smaller ones to 0, "
                "which is much for this score. Give an interpretable_model with less of a penalty, or use kernel_shap."
            )
        return instability(call.name, samples, list(self.halves_apart.values()))

    def _with_completeness(self, result: Attribution) -> Attribution:
        """Hold the values' sum against the score's change from the mean over the baselines."""
        problem, reaches = self.problem, self.problem.layout.reaches
        with torch.no_grad():
            chunks = zip(*(x.split(problem.chunk) for x in self.baselines), strict=True)
            start = torch.cat([self.score(*some) for some in chunks]).mean(dim=0).to(problem.scores)
        totals = (result.values if reaches is None else result.values * reaches.to(problem.device)).sum(dim=0)
        changes = problem.scores - start
        converged = (totals - changes).abs() <= allowed_miss(changes, self.options.tolerance)
        warnings = list(result.warnings)
        if missed := (~converged).nonzero().flatten().tolist():
            where = "" if len(converged) == 1 else f" for {len(missed)} of {len(converged)} targets"
            warnings.append(
                f"{self.call.name} did not add up{where}: {'the first sums' if where else 'its values sum'} to "
                f"{totals[missed[0]]:.3g}, and the score changes by {changes[missed[0]]:.3g}.{_advice(self.call)}"
            )
        return replace(result, baseline_scores=start, converged=converged, warnings=tuple(warnings))


def _with_defaults(call: CaptumCall, problem: Problem, options: Options) -> CaptumCall:
    """Captum's own defaults stay, except where they make no sense on a text. Refuses what this problem cannot bear."""
    units = len(problem.free_units)
    ours: dict[str, Any] = {}
    if call.is_stock("Lime"):
        ours["n_samples"] = _FIT_SAMPLES + _FIT_SAMPLES_PER_UNIT * units
    if call.tunnel:
        ours["stdevs"] = _as_given([_NOISE * size_of(x) for x in problem.inputs])
    if call.is_a("Occlusion"):
        ours["sliding_window_shapes"] = (1,)
    for name, key in (("steps", "n_steps"), ("samples", "nt_samples" if call.tunnel else "n_samples")):
        if count := getattr(options, name):
            ours[key] = count
            if call.options.get(key, count) != count:
                raise InputError(f"Give {name}, or {key} in method_options, but not both.")
    call = replace(call, options={key: value for key, value in ours.items() if key in call.takes} | dict(call.options))

    for key in call.options.keys() & COUNTS:
        require_whole(key, call.options[key], 1, 10**9)
    if call.is_a("Occlusion") and any(np.size(call.stated(key)) > 1 for key in ("sliding_window_shapes", "strides")):
        raise InputError(
            f"{call.name}'s window slides along the {units:,} {problem.layout.nouns} in their order, so give one "
            "number for sliding_window_shapes and for strides. Leave both out to remove one at a time."
        )
    if call.on_switches and "baselines" in call.options:
        raise InputError(f"{call.name} removes units, so leave baselines out. Choose how with explain's baseline=.")
    if call.is_a("Lime") and (call.stated("n_samples") or 0) * units > _LARGEST_FIT:
        raise TooSlowError(
            f"{call.name} would fit {units:,} {problem.layout.nouns} to {call.stated('n_samples'):,} samples, which "
            "needs gigabytes. Use the method auto, or larger units."
        )
    if call.is_stock("KernelShap") and units == 1:  # Captum cannot sample from one feature, whose value is exact anyway
        from captum.attr import ShapleyValues

        return CaptumCall.of(ShapleyValues, {})
    return call


def _switched(problem: Problem, units: Tensor, switches: Tensor) -> Tensor:
    """[row, target]: the scores without those of `units` whose switch is off."""
    keep = torch.ones(len(switches), len(problem.units), dtype=torch.bool)
    keep[:, units] = switches > 0.5
    return torch.from_numpy(scores_and_margins(problem, keep)[:, 0])


def _as_given(values: Sequence[Any]) -> Any:
    """As a user would call Captum: one for each input, and no tuple around a single one."""
    return values[0] if len(values) == 1 else tuple(values)


def _as_captum_takes(key: str, value: Any) -> Any:
    """JSON has no tuples, and Captum takes no whole number for a float."""
    if key == "sliding_window_shapes" and isinstance(value, int):
        return (value,)
    if key in ("sliding_window_shapes", "strides", "stdevs") and isinstance(value, list):
        return tuple(value)
    return float(value) if key == "stdevs" and isinstance(value, int) else value


def _advice(call: CaptumCall) -> str:
    if call.is_a("DeepLift"):
        return " It has rules for only a few kinds of layer, and none for attention or a layer norm."
    return " More samples would come closer." if "n_samples" in call.takes else ""
