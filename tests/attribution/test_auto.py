from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest
import torch

from benchmarks.known_truth import MODELS, Truth, problem_of
from heedmap.attribution.challenge import challenge
from heedmap.attribution.methods import attribute
from heedmap.attribution.methods.base import Options
from heedmap.attribution.methods.screening import Screen
from heedmap.attribution.removals import Removals, Side
from tests.attribution.toys import linear, network, toy

NO_GRADIENTS = dict.fromkeys(("integrated_gradients", "gradient", "gradient_x_input"), "it has no gradients")


def auto(problem, **options):
    return attribute(problem, "auto", Options(**options))


def falls(problem, sets):
    keep = torch.ones(len(sets), len(problem.units), dtype=torch.bool).scatter(1, torch.tensor(sets), False)
    return (problem.scores - problem.scores_keeping(keep))[:, 0]


@pytest.mark.parametrize("weights", [[4], [4, -1], [2, -3, 0, 5, 1, -0.5], [-1, -2, -3, -4, -5], [1] * 7])
def test_on_a_linear_model_the_values_are_the_weights(weights):
    assert auto(linear(weights)).values[:, 0].tolist() == pytest.approx(weights)


def test_the_top_three_come_near_the_best_of_all_triples():
    for seed in range(8):
        problem = network(seed, 14)
        top = auto(problem).values[:, 0].topk(3).indices.tolist()
        assert falls(problem, [top]) >= 0.8 * falls(problem, list(combinations(range(14), 3))).max()


@pytest.mark.parametrize("refusals", [{}, NO_GRADIENTS])
@pytest.mark.parametrize("count", [10, 200])
def test_units_that_repeat_one_fact_each_have_its_worth(count, refusals):
    weights = np.zeros(count)
    weights[0] = 1
    problem = problem_of([Truth(weights, [(8.0, [4, count - 1])], any_is_enough=True)])
    weights = weights + 8 * np.isin(np.arange(count), [4, count - 1])
    assert auto(replace(problem, refusals=refusals)).values[:, 0].tolist() == pytest.approx(weights)


@pytest.mark.parametrize("model", MODELS)
def test_it_passes_a_challenge_that_it_never_met(model):
    problem = problem_of([MODELS[model](np.random.default_rng(0), 100)])
    assert challenge(problem, auto(problem).values.numpy(), seed=99).checks[0]["verdict"] == "pass"


def test_by_removal_alone_it_finds_a_few_among_thousands_within_its_budget():
    weights, rows = torch.zeros(3000).double(), []
    weights[[7, 1500, 2999]] = torch.tensor([5.0, 3, 2]).double()
    problem = toy(lambda x: (rows.append(len(x)), x.detach() @ weights)[1], torch.ones(3000), refusals=NO_GRADIENTS)
    result = auto(problem)
    assert torch.equal(result.values[:, 0], weights)
    assert result.settings["screened_by"] == [] and result.settings["passes"] == sum(rows) - 1 <= 300


def test_a_small_budget_gives_what_it_can():
    result = auto(linear(range(1, 61)), budget=5)
    assert result.values[:, 0].topk(3).indices.tolist() == [59, 58, 57]
    assert result.settings["units_measured"] == 5


def test_each_target_has_its_own_top_units():
    weights = torch.from_numpy(np.random.default_rng(0).normal(size=(60, 3)))
    values = auto(toy(lambda x: x @ weights, torch.ones(60), targets=3)).values
    assert torch.equal(values.topk(3, dim=0).indices, weights.topk(3, dim=0).indices)


def test_gradients_taken_again_find_a_unit_that_counts_only_once_the_top_one_is_gone():
    weights = torch.zeros(200).double()
    weights[10:60] = torch.linspace(1, 0.5, 50)

    def score(x):
        return x @ weights + 10 * x[:, 0] + 9 * (x[:, 150] - 1) * (0.5 - x[:, 0]).relu() * 2

    problem = toy(score, torch.ones(200))
    removals = Removals(problem, 10, "")
    screen, side = Screen(removals), Side(removals, 0, 1)
    assert 150 not in screen.likeliest(side, 50) and screen.steepest(side, 1, frozenset([0])) == [150]
    assert auto(problem).values[[0, 150, 10], 0].tolist() == pytest.approx([10 + 9, 9, 1])


def test_a_middling_unit_that_undoes_the_top_one_is_not_shown_among_the_top_three():
    weights = torch.tensor([10, 4, 1.5, 1.4, 0.1, 0.1, 0.1]).double()
    problem = toy(lambda x: x @ weights + 13 * (1 - x[:, 0]) * (1 - x[:, 1]), torch.ones(7))
    assert auto(problem).values[:, 0].topk(3).indices.tolist() == [0, 2, 3]
