"""Tests of an explanation on the model itself, written once for all tasks.

The challenge gives the verdict. Beside it are completeness, which asks whether the values add up; deletion, whether
their order beats a random one; randomisation, whether they depend on the weights; and agreement with other methods.
"""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

import numpy as np
import scipy  # loads scipy.stats, which takes a second, only when it is used
import torch
from torch import Tensor

from heedmap.attribution import progress
from heedmap.attribution.catalogue import Checking, MethodChoice, described, require_checking
from heedmap.attribution.errors import LeftOutError
from heedmap.attribution.explanation import Explanation, TargetResult
from heedmap.attribution.maps import Floats
from heedmap.attribution.methods import attribute, methods_for, refusal, values_only
from heedmap.attribution.methods.base import Attribution, allowed_miss, removal_name
from heedmap.attribution.methods.baselines import GIVEN, removing_to
from heedmap.attribution.options import Options
from heedmap.attribution.problem import Problem
from heedmap.attribution.removal.cache import removable_units, scores_and_margins
from heedmap.attribution.removal.challenge import challenge
from heedmap.attribution.removal.search import TOP

_SIGNIFICANCE = 0.05
_FEWEST_UNITS = 5  # four units have 24 orders, too few for ties to leave room below the significance level

_SHARES = (0.03, 0.1, 0.25, 0.5, 0.75, 0.9)  # of the units, which the deletion test removes
_RANDOM_ORDERS = 20
# Eight units can be removed in only 256 ways, so more orders sharpen the test at no further cost.
_FEW_UNITS, _ORDERS_FOR_FEW = 8, 200
_MOST_ALONE = 500  # past this many units, a random sample stands for them all
_ROUNDING = 1e-5  # gaps closer than this share of the scores' size are ties

_MOST_SIMILAR = 0.7  # the correlation with a scrambled model's values from which randomisation fails
# With few units, one random model can match by luck, so several are averaged.
_FEW_TO_RANK, _MODELS_FOR_FEW = 12, 3

# These share the problem's one forward pass.
_ONE_PASS_METHODS = ("gradient", "gradient_x_input", "attention", "gradient_attention", "prediction_difference")
# These are one computation where every input is 1, as a graph's edges are, or where there is one layer.
# So are Captum's classes for them.
_TWINS = (
    {"gradient", "gradient_x_input", "Saliency", "InputXGradient", "LayerGradientXActivation"},
    {"attention", "attention_rollout"},
)
_AGREES, _IDENTICAL = 0.3, 0.9999  # correlations


def with_checks(
    result: Explanation,
    problem: Problem,
    options: Options | None = None,
    *,
    check: Checking = True,
    method: MethodChoice | None = None,
) -> Explanation:
    """The same explanation with every check that applies, or with only the challenge and completeness if "quick".

    `method` and `options` make the values again on a scrambled model. Without them, that check is left out.
    """
    if not require_checking(check):
        return result
    options, adds_up = options or Options(), described(result.method, result.settings).always_adds_up
    if method is not None and result.settings.get("baseline_name") == GIVEN:
        problem = removing_to(problem, (options.method_options or {}).get("baselines"))
    checks: dict[str, Sequence[Any]] = {  # one for each target, or None where it does not apply
        "challenge": challenged(result, problem, options.seed),
        "completeness": [_completeness(target, options.tolerance, adds_up) for target in result.targets],
    }
    if check != "quick":
        values = torch.from_numpy(result.values)
        with progress.limited("The full checks", options.max_hours, 'check="quick"'):
            checks["deletion"] = DeletionTest(problem, seed=options.seed).run(values, signed=result.signed)
            if method is not None and not refusal(problem, method, options):
                # Only the ranking on a scrambled model matters, so it gets no more steps than the real one needed.
                quick = options.updated(budget=result.settings.get("steps", options.budget))
                pairs = zip(checks["challenge"], checks["deletion"], strict=True)
                grounded = [any(one["verdict"] == "pass" for one in pair) for pair in pairs]
                try:
                    checks["randomisation"] = randomisation(
                        problem, values, lambda twin: attribute(values_only(twin), method, quick).values, grounded
                    )
                except LeftOutError as reason:
                    result = replace(result, warnings=tuple(dict.fromkeys([*result.warnings, str(reason)])))
            checks["agreement"] = agreement(problem, result.method, values, signed=result.signed)
    targets = [
        replace(target, checks={name: each[index] for name, each in checks.items() if each[index] is not None})
        for index, target in enumerate(result.targets)
    ]
    return replace(result, targets=tuple(targets))


def challenged(result: Explanation, problem: Problem, seed: int) -> list[dict[str, Any]]:
    """The challenge of a result, for each target."""
    found = [target.found for target in result.targets]
    measured = result.targets[0].measured.nonzero()[0].tolist()
    checks = challenge(problem, result.values, signed=result.signed, seed=seed, found=found, measured=measured)
    is_cut_short = result.method == "auto" and result.settings.get("passes", 0) >= result.settings.get("budget", 1)
    for check in checks:
        if is_cut_short and check["reason"] == "diffuse":
            check["summary"] += " The search used up its budget, and a larger one may find some."
        elif result.settings.get("search") == "short" and (check["reason"] == "diffuse" or len(check["top"]) > TOP):
            found_more = "some" if check["reason"] == "diffuse" else "fewer"
            check["summary"] += f" The search was short. A thorough one, as with budget=800, may find {found_more}."
        if result.settings.get("baseline_name") == GIVEN != problem.case.baseline_name:
            check["summary"] += (
                f" This test compares with {removal_name(problem)}, and not with {GIVEN}, so exact values can fail it."
            )
    return problem.retested(checks) if problem.retested else checks


def _completeness(target: TargetResult, tolerance: float, by_construction: bool) -> dict[str, Any] | None:
    """Do the values sum to the score's change from the baseline? None for a method that does not claim so."""
    if target.baseline_score is None:
        return None
    total, change = float(target.values.sum()), target.score - target.baseline_score
    allowed = allowed_miss(torch.tensor(change), tolerance).item()
    return {
        "sum": total,
        "change": change,
        "miss": total - change,
        "allowed": allowed,
        "by_construction": by_construction,  # so a pass is no evidence
        "verdict": "pass" if abs(total - change) <= allowed else "fail",
    }


class DeletionTest:
    """Does removing the top-ranked units hurt the score more than removing the bottom-ranked?

    An order's *gap* is the mean, over several amounts removed, of the score with its last units removed minus the score
    with its first units removed. A one-sided permutation test compares the explanation's gap with those of random
    orders. Reversing an order only flips its gap's sign, so every random order counts twice, and the explanation's own
    reverse once.

    Values with no sign claim only how much a unit matters. Units that pull opposite ways would cancel if removed
    together, so for such values each is removed alone, and the curves fall by the sum of the absolute changes.
    """

    def __init__(self, problem: Problem, *, seed: int = 0) -> None:
        self.problem = problem
        self.seed = seed
        self.removable = torch.tensor(removable_units(problem), dtype=torch.long)
        count = len(self.removable)
        few = count <= _FEW_UNITS
        amounts = range(1, count) if few else {min(max(round(share * count), 1), count - 1) for share in _SHARES}
        self.amounts = sorted(amounts)

    def run(self, values: Tensor, *, signed: bool = True) -> list[dict[str, Any]]:
        """One verdict per column of `values` [unit, target]."""
        count = len(self.removable)
        if count < 2:
            empty = {"gap": 0.0, "random_gap": 0.0, "units": count, "verdict": "inconclusive"}
            return [{**empty, "reason": "too_few_units"} for _ in self.problem.targets]
        drawn = self._random_orders()
        random = self._both_ways(drawn, signed=signed)
        checks = []
        for at, order in enumerate(self._orders(values)):
            alike = torch.cat([drawn[:, 0], drawn[:, -1], order[-1:]]) == order[0]
            curves = self._both_ways(order[None], signed=signed)[0, ..., at]
            checks.append(self._judge(at, curves, random[..., at], alike) | {"absolute": not signed})
        return checks

    def gaps(self, values: Tensor, *, signed: bool = True) -> list[float]:
        """Each target's gap alone, which needs no random orders."""
        if len(self.removable) < 2:
            return [0.0] * len(self.problem.targets)
        orders = enumerate(self._orders(values))
        curves = [self._both_ways(order[None], signed=signed)[0, ..., target] for target, order in orders]
        return [(last - first).mean().item() for first, last in curves]

    def _orders(self, values: Tensor) -> Tensor:
        """[target, removable], highest-ranked first."""
        generator = torch.Generator().manual_seed(self.seed + 1)
        # Ties fall in random order, so that a flat explanation gains nothing from the order of the input.
        shuffled = torch.randperm(len(self.removable), generator=generator)
        return shuffled[values.cpu()[self.removable][shuffled].T.argsort(dim=1, descending=True, stable=True)]

    def _random_orders(self) -> Tensor:
        generator = torch.Generator().manual_seed(self.seed)
        count = len(self.removable)
        orders = _ORDERS_FOR_FEW if count <= _FEW_UNITS else _RANDOM_ORDERS
        return torch.stack([torch.randperm(count, generator=generator) for _ in range(orders)])

    def _judge(self, target: int, curves: Tensor, random: Tensor, alike: Tensor) -> dict[str, Any]:
        """`curves` is the explanation's [2, amount], and `random` is [order, 2, amount].

        `alike` marks the other orders that start with the explanation's own top unit. Where one unit of a few decides
        everything, those beat a right explanation by luck, so losing only to them is no failure.
        """
        gap = (curves[1] - curves[0]).mean()
        random_gaps = (random[:, 1] - random[:, 0]).mean(dim=1)
        others = torch.cat([random_gaps, -random_gaps, -gap[None]])
        noise = _ROUNDING * max(random.abs().max().item(), 1.0)
        p_value = (1 + (others >= gap - noise).sum().item()) / (1 + len(others))
        p_without_ties = (1 + ((others > gap + noise) & ~alike).sum().item()) / (1 + len(others))
        outcome = {"verdict": "pass" if p_value <= _SIGNIFICANCE else "fail"}
        if len(self.removable) < _FEWEST_UNITS:
            outcome = {"verdict": "inconclusive", "reason": "too_few_units"}
        elif p_without_ties <= _SIGNIFICANCE < p_value:
            outcome = {"verdict": "inconclusive", "reason": "too_few_units_matter"}
        start = self.problem.scores[target].item()
        band = random.flatten(0, 1).quantile(torch.tensor([0.05, 0.5, 0.95], dtype=random.dtype), dim=0)
        names = ("most_first", "least_first", "random_low", "random_median", "random_high")
        return {
            "gap": gap.item(),
            "random_gap": random_gaps.abs().mean().item(),
            "p_value": p_value,
            "units": len(self.removable),
            "removed": [0, *self.amounts],
            **{name: [start, *curve.tolist()] for name, curve in zip(names, (*curves, *band), strict=True)},
            **outcome,
        }

    def _both_ways(self, orders: Tensor, *, signed: bool) -> Tensor:
        """[order, removable] -> [order, 2, amount, target], removing from the front and from the back."""
        ranks = torch.stack([orders, orders.flip(1)], dim=1).argsort(dim=-1)
        keep = torch.ones(len(orders), 2, len(self.amounts), len(self.problem.units), dtype=torch.bool)
        keep[..., self.removable] = ranks[:, :, None] >= torch.tensor(self.amounts)[:, None]
        scores = self._scores if signed else self._less_absolute_changes
        return scores(keep.flatten(0, 2)).unflatten(0, keep.shape[:3])

    def _less_absolute_changes(self, keep: Tensor) -> Tensor:
        generator = torch.Generator().manual_seed(self.seed)
        sample = self.removable[torch.randperm(len(self.removable), generator=generator)[:_MOST_ALONE]]
        start = self.problem.scores.cpu().double()
        changes = (start - self._scores(sample[:, None] != torch.arange(len(self.problem.units)))).abs()
        return start - (~keep[:, sample]).double() @ changes

    def _scores(self, keep: Tensor) -> Tensor:
        return torch.from_numpy(scores_and_margins(self.problem, keep, "Testing by deletion")[:, 0])


def randomisation(
    problem: Problem, values: Tensor, explain: Callable[[Problem], Tensor], grounded: Sequence[bool]
) -> list[dict[str, Any]] | list[None]:
    """Weight randomisation (Adebayo et al. 2018): an explanation that survives scrambling the model is not about it.

    Compare `values` [unit, target] with what `explain` gives for the model with its weights scrambled.
    Noise differs from anything, so a difference counts only for targets that are `grounded`: removal has shown that
    their values say something about the real model.
    """
    if problem.scrambled is None:
        return [None] * len(problem.targets)
    models = _MODELS_FOR_FEW if len(problem.units) < _FEW_TO_RANK else 1
    scrambled = []
    for seed in range(models):
        progress.report("Scrambling the model", seed, models)
        scrambled.append(explain(problem.scrambled(seed)))
    return [
        _similarity_of(column, [other[:, target] for other in scrambled], grounded=grounded[target])
        for target, column in enumerate(values.T)
    ]


def _similarity_of(values: Tensor, scrambled: list[Tensor], *, grounded: bool) -> dict[str, Any]:
    if rank_correlation(values, values) is None:
        return {"similarity": None, "models": len(scrambled), "verdict": "inconclusive"}
    # A scrambled model that gives a flat explanation has kept nothing of the ranking.
    similarity = fmean(rank_correlation(values, other) or 0.0 for other in scrambled)
    verdict = "fail" if similarity >= _MOST_SIMILAR else "pass" if grounded else "inconclusive"
    return {"similarity": similarity, "models": len(scrambled), "verdict": verdict}


def agreement(problem: Problem, method: str, values: Tensor, *, signed: bool) -> list[dict[str, Any]]:
    """Do other methods, raw attention among them, rank the units alike?

    It passes where another method agrees beyond chance, and fails where all the others lean the opposite way.
    """
    others = {
        name: attribute(problem, name) for name in methods_for(problem) if name in _ONE_PASS_METHODS and name != method
    }
    return [_agreement_of(method, column, others, target, signed=signed) for target, column in enumerate(values.T)]


def _agreement_of(
    method: str, values: Tensor, others: Mapping[str, Attribution], target: int, *, signed: bool
) -> dict[str, Any]:
    correlations: dict[str, float | None] = {}
    independent, agreeing, same_numbers = [], [], []
    for name, other in others.items():
        pair = values, other.values[:, target]
        # Beside a method with no sign, only sizes can be compared.
        correlation = correlations[name] = rank_correlation(*(pair if signed and other.signed else map(abs, pair)))
        if correlation is None:
            continue
        if any({name, method} <= twins for twins in _TWINS) and correlation > _IDENTICAL:
            same_numbers.append(name)
            continue
        independent.append(correlation)
        # How often a random ranking would correlate so well. It has as many tries as there are other methods.
        chance = scipy.stats.norm.sf(correlation * (_compared(*pair).shape[1] - 1) ** 0.5)
        if correlation >= _AGREES and chance <= _SIGNIFICANCE / len(others):
            agreeing.append(name)
    verdict = "pass" if agreeing else "fail" if max(independent, default=0) < 0 else "inconclusive"
    return {"correlations": correlations, "agreeing": agreeing, "same_numbers": same_numbers, "verdict": verdict}


def rank_correlation(first: Tensor, second: Tensor) -> float | None:
    """Spearman's correlation, or None where too few units, or a flat ranking, leave nothing to compare."""
    pair = _compared(first, second)
    if pair.shape[1] < _FEWEST_UNITS or (np.ptp(pair, axis=1) == 0).any():
        return None
    return float(np.corrcoef(scipy.stats.rankdata(pair, axis=1))[0, 1])


def _compared(first: Tensor, second: Tensor) -> Floats:
    """Units that both rankings score as exactly zero are left out: they agree by construction, not on their merits."""
    pair = np.stack([first.cpu().numpy(), second.cpu().numpy()])
    return pair[:, (pair != 0).any(axis=0)]
