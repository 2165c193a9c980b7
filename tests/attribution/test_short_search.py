"""Where passes are dear, `auto` measures less and is guided by rough passes. What it says must still be exact."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from torch import nn

import heedmap
from heedmap.attribution import kernels
from heedmap.attribution.methods import removal
from heedmap.attribution.methods.screen import screened
from heedmap.attribution.problem import Estimate
from heedmap.attribution.removal import cache
from tests.attribution.toys import laid_out, linear, predicting, study_of, toy
from tests.cases import all_cases
from tests.cases.chat import QUESTION, tiny_chat

CASES = all_cases()
PASSAGE = (
    "The Harbour Line was planned in 1911 by the engineer Marta Oyelaran, who had already built two viaducts in the "
    "north. Work stopped during the war, and began again in 1921 with money from the county. The first train ran on "
    "4 May 1926, carrying coal from the pits to the new docks. Passengers were allowed from 1930. The line closed in "
    "1967, when the last pit shut, and its track is now a path for walkers and cyclists that runs for nine miles."
)


def dear(problem, level):
    """It predicts, has margins, and names a network so large that a pass is dear."""

    def scores_and_margins(keep):
        scores = problem.scores_keeping(keep)
        return scores, scores - level

    problem = predicting(problem, level)
    with_margins = replace(problem.removal, scores_and_margins=scores_and_margins)
    return replace(problem, removal=with_margins, network=nn.Linear(2**14, 2**14, device="meta"))


def weights_with(count, **strong):
    weights = np.full(count, 0.01)
    weights[[int(name[1:]) for name in strong]] = list(strong.values())
    return weights


@pytest.mark.parametrize(("level", "evidence"), [(8, [70]), (5, [9, 70]), (2, [9, 33, 70])])
def test_it_finds_the_evidence_in_a_few_passes_and_says_what_it_did_not_measure(level, evidence):
    weights = weights_with(100, x70=4, x9=3, x33=2.5, x50=-1, x51=1)
    result = study_of(dear(linear(weights), level)).explain()
    measured = result.measured[:, 0]
    assert sorted(result.targets[0].evidence_indices) == evidence
    assert (result.verdict, measured.sum()) == ("pass", 18)
    assert measured[[70, 9, 33, 50, 51]].all()
    assert result.values[:, 0] == pytest.approx(weights * measured)
    assert result.settings["passes"] + result.settings["rough_passes"] < len(weights) / 2


def test_a_budget_makes_it_thorough():
    result = study_of(dear(linear(weights_with(100, x70=4)), 2)).explain(budget=800)
    assert result.measured.all()
    assert "rough_passes" not in result.settings


def test_a_short_text_beside_a_long_one_is_measured_whole():
    problem = dear(linear([0.001] * 10 + [4] + [0.01] * 89), 2)
    units = [replace(unit, kind="question" if at < 10 else "passage") for at, unit in enumerate(problem.units)]
    measured = study_of(laid_out(problem, units=units)).explain().measured[:, 0]
    assert (measured[:10].sum(), measured[10:].sum()) == (10, 18)


def test_a_search_that_cannot_get_there_stops_early_and_says_that_it_was_short():
    result = study_of(dear(linear([1.0] * 100), 5)).explain()
    assert (result.verdict, result.measured.sum(), result.settings["rough_passes"]) == ("inconclusive", 12, 5)
    assert result.summary.endswith("The search was short. A thorough one, as with budget=800, may find some.")


def test_many_small_units_are_found_together():
    result = study_of(dear(linear([0.5] * 20 + [0.01] * 180), 3.6)).explain()
    assert result.verdict == "pass"
    assert set(result.targets[0].evidence_indices) <= set(range(20))
    assert result.summary.endswith("may find fewer.")


@pytest.mark.parametrize("has_margins", [True, False])
def test_a_unit_that_has_no_gradient_is_still_found_if_it_decides(has_margins):
    problem = dear(toy(lambda x: 12 * (x[:, 61] > 0.5) + 0.02 * x[:, :40].sum(dim=1), [1.0] * 100), 6)
    problem = problem if has_margins else replace(problem, removal=replace(problem.removal, scores_and_margins=None))
    result = study_of(problem).explain()
    assert result.targets[0].evidence_indices == [61]
    assert result.values[61, 0] == pytest.approx(12)


def test_copies_of_a_fact_are_found_though_each_alone_seems_to_count_against_it():
    def score(x):
        copies = x[:, [5, 30, 55, 80]]
        return 6 * copies.amax(dim=1) - 0.05 * copies.sum(dim=1) + 0.001 * x.sum(dim=1)

    result = study_of(dear(toy(score, [1.0] * 100), 3)).explain()
    assert sorted(result.targets[0].evidence_indices) == [5, 30, 55, 80]


def test_a_repeated_fact_is_found_though_no_copy_does_much_alone():
    def score(x):
        return 6 * (1 - (1 - 0.99 * x[:, [20, 60]]).prod(dim=1)) + 0.01 * x.sum(dim=1)

    result = study_of(dear(toy(score, [1.0] * 100), 4)).explain()
    assert sorted(result.targets[0].evidence_indices) == [20, 60]


@pytest.fixture
def misleading_rough_passes(monkeypatch):
    """Every problem is dear, and bfloat16 is far off. The list grows at each rough product."""
    products = []

    def product(self, vectors, weights, bias, *, is_transposed):
        products.append(1)
        return 1.5 * vectors @ (weights if is_transposed else weights.T) + 0.3

    for module in (cache, removal):
        monkeypatch.setattr(module, "QUICK_WORK", 0)
    monkeypatch.setattr(removal, "_FEWEST_VALUES", 3)
    monkeypatch.setattr(kernels, "LEAST_WEIGHTS", 1)
    monkeypatch.setattr(kernels, "speeds", lambda: kernels.Speeds(1, 4))
    monkeypatch.setattr(kernels._Bfloat16, "_product", product)
    return products


def assert_is_as_measured_afresh(study, result, afresh):
    """Against a study that has made no rough pass: each value, verdict and cached removal."""
    everything = afresh.explain("occlusion", check=False)
    assert result.values == pytest.approx(everything.values * result.measured, abs=1e-3)
    with afresh.model.running():
        for at, target in enumerate(result.targets):
            check, units = target.checks["challenge"], frozenset(target.checks["challenge"]["top"])
            if units:
                scores = afresh.problem.scores_keeping(cache.keeping(afresh.problem, [units]))
                assert check["effect"] == pytest.approx(target.score - scores[0, at].item(), abs=1e-3)
            if units and not afresh.problem.removal.reliance_on:
                afresh.problem.removal.known_outcomes.clear()
                outcome = cache.outcome_without(afresh.problem, units, at)
                assert check["after"] == outcome.text
                assert not (check["verdict"] == "pass" and outcome.holds)
        pairs = (~torch.eye(len(result.units), dtype=torch.bool))[:, None] & ~torch.eye(len(result.units)).bool()
        pairs = pairs.flatten(0, 1)[:40]
        ours, theirs = (cache.scores_and_margins(one.problem, pairs)[:, 0] for one in (study, afresh))
        assert ours == pytest.approx(theirs, abs=1e-3)


@pytest.mark.parametrize("case", CASES)
def test_on_every_task_nothing_that_is_shown_comes_from_a_rough_pass(case, misleading_rough_passes):
    model, inputs = CASES[case]()
    study = model.study(**inputs)
    result = study.explain()
    assert "rough_passes" in result.settings
    assert_is_as_measured_afresh(study, result, model.study(**inputs))


def test_a_rough_pass_leaves_no_outcome_behind(misleading_rough_passes):
    for case in ("qa-qa-bert", "seq2seq-t5", "seq2seq-gpt2"):
        model, inputs = CASES[case]()
        with model.running():
            problem, afresh = model.problem(**inputs), model.problem(**inputs)
            sets = cache.alone(cache.removable_units(problem))
            misleading_rough_passes.clear()
            cache.RoughRemovals(cache.Removals(problem, 0, ""), 100, "").measure(sets)
            assert misleading_rough_passes
            for units in sets:
                assert cache.outcome_without(problem, units, 0) == cache.outcome_without(afresh, units, 0)


@pytest.mark.parametrize("case", ["qa-qa-bert", "seq2seq-t5", "seq2seq-gpt2"])
def test_a_verdict_is_read_from_the_pass_that_measured_its_evidence(case):
    model, inputs = CASES[case]()
    passes = []
    with model.running():
        problem, afresh = model.problem(**inputs), model.problem(**inputs)
        sets = cache.alone(cache.removable_units(problem))
        expected = [cache.outcome_without(afresh, units, 0) for units in sets]
        cache.Removals(problem, 100, "").measure(sets)
        with model.network.register_forward_hook(lambda *_: passes.append(1)):
            assert [cache.outcome_without(problem, units, 0) for units in sets] == expected
    assert not passes


def test_an_answer_with_a_sentence_for_every_source_is_not_also_estimated(misleading_rough_passes):
    model, sentences = heedmap.wrap(*tiny_chat()), [f"Day {day} was dry." for day in range(8)]
    inputs = {"question": QUESTION, "passage": " ".join(sentences), "output": " ".join(sentences * 2)}
    study = model.study(**inputs)
    study._problem = replace(study.problem, targets=[replace(one, has_source=True) for one in study.problem.targets])
    result = study.explain()
    assert result.measured.all()
    assert "estimates" not in result.settings
    assert result.settings["rough_passes"] <= 24
    assert_is_as_measured_afresh(study, result, model.study(**inputs))


@pytest.mark.parametrize(("hinted", "most"), [(25, 5), (3, 20)])
def test_a_hint_saves_estimates_and_a_wrong_one_loses_no_source(hinted, most):
    problem = linear(weights_with(40, x25=9))
    hint = (torch.arange(40) == hinted).double()[:, None]
    estimate = Estimate(problem.scores_keeping, affordable=40, chunk=8, promise=lambda: hint)
    problem = replace(problem, removal=replace(problem.removal, estimate=estimate))
    result = study_of(problem).explain("key_masking", check=False)
    assert result.values[25, 0] == pytest.approx(9)
    assert result.settings["estimates"] <= most


def test_the_screen_is_the_slope_of_hiding_a_key(monkeypatch):
    """With the correction for a full removal turned off, it is the derivative of scaling that key's weights."""
    monkeypatch.setattr("heedmap.attribution.methods.screen._MOST_OF_A_ROW", 0)
    model, inputs = CASES["classify-bert"]()
    with model.running():
        problem = model.problem(**inputs)
        scales = torch.ones(len(problem.unit_of), requires_grad=True)

        def scaled(weights):
            return weights * scales / (weights * scales).sum(dim=-1, keepdim=True)

        probe = heedmap.attribution.probe.Probe(dict.fromkeys(problem.trace.maps, scaled))
        problem.internals.score(problem.trace.encoded.run(problem.inputs, probe)).sum().backward()
        assert screened(problem)[1] == pytest.approx(problem.pool(scales.grad[:, None]).numpy(), abs=1e-5)


@pytest.mark.parametrize("ending", ["and was shot in the winter of last year", "so we bought"])
def test_the_word_before_a_generated_token_is_measured(ending, hub_model):
    result = hub_model("distilbert/distilgpt2").explain(
        f"{PASSAGE[:212]} It is long, {ending}", max_tokens=1, check=False
    )
    assert result.measured[-1, 0]
    assert not result.measured.all()


def test_a_real_model_is_confirmed_in_a_few_passes_and_the_user_can_repeat_it(hub_model):
    model = hub_model("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    text = f"{PASSAGE} It is a wonderful walk."
    result = model.explain(text)
    assert result.verdict == "pass"
    assert result.settings["passes"] < 25 < len(result.units) / 3
    for unit in sorted(result.evidence, key=lambda unit: -unit.start):
        text = text[: unit.start] + text[unit.end :]
    assert model.predict(text).label != result.prediction["label"]
