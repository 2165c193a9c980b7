"""The verdict as a user meets it."""

import re
from dataclasses import replace

import numpy as np
import pytest
import torch

import heedmap
from heedmap.app.views.base import view_of
from heedmap.app.views.checks import verdict_sentence, whole_output_sentence
from heedmap.app.views.experiments import brief, comparison
from heedmap.attribution.catalogue import title_of
from heedmap.attribution.verdicts import whole_verdicts
from tests.attribution.toys import toy

BRIDGE = {
    "question": "When did the bridge open?",
    "passage": "Work on the harbour bridge began in 1923. After nine hard years, the bridge opened to traffic in 1932.",
}


@pytest.fixture(scope="module")
def study():
    return heedmap.load("qanet", "cpu").study(**BRIDGE)


def wrapped(weights):
    network = torch.nn.Linear(len(weights), 1, bias=False).double()
    network.weight.data[0] = torch.tensor(weights)
    return heedmap.wrap(network, problem=lambda network, values: toy(network, values))


def with_target(result, **changes):
    return replace(result, targets=(replace(result.targets[0], **changes),))


def test_the_sentence_is_graded_and_names_its_units():
    study = wrapped([1, 9, 3, 2, 0.5, 0]).study(values=[1] * 6)
    right = study.explain(check="quick")
    assert set(right.targets[0].checks) == {"challenge", "completeness"}
    assert verdict_sentence(right, 0).text == (
        "Confirmed: removing “x1”, “x2” and “x3” does as much as the best three that a search found."
    )
    wrong = study.check(with_target(right, values=np.array([1, 0, 3, 2, 0.5, 0])), "quick")
    assert verdict_sentence(wrong, 0).text == (
        "Incomplete: it misses “x1”; removing “x2”, “x3” and “x0” does 42% as much as the best three that a search "
        "found. Its values do not add up."
    )


def test_the_sentence_does_not_name_a_unit_that_is_near_zero():
    result = wrapped([0.02, 9, 0.03, 0.01, 0, 0]).explain(values=[1] * 6, check="quick")
    assert verdict_sentence(result, 0).text.startswith("Confirmed: removing “x1” plus two faint ones does as")


def test_the_sentence_says_when_its_units_count_against_the_output():
    result = wrapped([-1, -9, -3, -2, 0.5, 0]).explain(values=[1] * 6, check="quick")
    assert verdict_sentence(result, 0).text.endswith("found. This tests what lowers the score.")


def test_older_checks_cannot_set_the_tone():
    result = wrapped([1, 9, 3, 2, 0.5, 0]).explain(values=[1] * 6, check="quick")
    checks = {**result.targets[0].checks, "deletion": {"verdict": "fail"}, "agreement": {"verdict": "fail"}}
    assert verdict_sentence(with_target(result, checks=checks), 0).tone == "pass"
    assert verdict_sentence(with_target(result, checks={"deletion": {"verdict": "pass"}}), 0).tone == "plain"


def test_the_missed_word_is_marked_on_the_input(study):
    result = study.explain("occlusion")
    checked = study.check(with_target(result, values=np.zeros(len(result.units))), "quick")
    missed = checked.targets[0].checks["challenge"]["missed"]
    painted = "".join(str(block.markup) for block in view_of("qa").evidence(checked, 0))
    marked = re.findall(r"hm-mark hm-missed[^>]*>([^<]*)", painted)
    assert missed and marked == [result.units[unit].label for unit in sorted(missed)]


def test_in_brief_speaks_of_the_models_own_answer_when_another_is_explained(study):
    own = study.model.predict(**BRIDGE).answer
    other = study.model.study(**BRIDGE, answer="harbour")
    result = other.brief(other.explain("occlusion"))
    said = " ".join(getattr(block, "text", "") for block in brief(result))
    assert f"own answer, “{own}”" in said and "“harbour” the answer" not in said


def test_in_brief_finds_the_words_that_flip_a_review_when_the_other_label_is_explained(hub_model):
    model = hub_model("distilbert/distilbert-base-uncased-finetuned-sst-2-english")
    study = model.study(text="Great cast, but the plot is a dull mess.", label="POSITIVE")
    needed = study.brief(study.explain("occlusion")).experiments["brief"]["necessary"]
    assert {"dull", "mess"} & set(needed["labels"]) and "POSITIVE" in needed["prediction"]


def test_a_result_from_another_input_or_model_is_refused(study):
    result = study.explain("attention")
    other_question = study.model.study(**{**BRIDGE, "question": "When did the bridge close?"})
    for extend in (other_question.check, other_question.brief, other_question.compare):
        with pytest.raises(heedmap.InputError, match="another input"):
            extend(result)
    with pytest.raises(heedmap.InputError, match="its baseline is mask"):
        study.model.study(**BRIDGE, baseline="zero").check(result)
    with pytest.raises(heedmap.InputError, match="parts of the model"):
        study.check(study.lens())
    first, second = wrapped([1, 2, 3]), wrapped([3, 2, 1])
    with pytest.raises(heedmap.InputError, match="another model"):
        second.study(values=[1, 1, 1]).check(first.explain(values=[1, 1, 1]))
    with pytest.raises(heedmap.InputError, match="another input"):
        first.study(values=[1, 1, 2]).check(first.explain(values=[1, 1, 1]))


def test_a_saved_result_can_be_checked_later(study, tmp_path):
    reopened = heedmap.read(heedmap.export(study.explain("attention"), tmp_path / "why.json"))
    later = study.model.study(**BRIDGE).check(reopened, "quick")
    at_once = study.explain("attention", check="quick")
    assert verdict_sentence(later, 0) == verdict_sentence(at_once, 0)
    with pytest.raises(heedmap.InputError, match="quick"):
        study.explain(check="fast")


def test_methods_are_compared_by_the_verdict_that_each_gets_alone(study):
    methods = ["gradient_x_input", "attention", "auto"]
    result = study.compare(study.explain("auto"), methods)
    alone = {name: study.explain(name, check="quick").targets[0].checks["challenge"]["verdict"] for name in methods}
    rows = result.experiments["comparison"]
    assert {row["method"]: row["verdicts"][0] for row in rows} == alone
    verdicts = [row["verdicts"][0] for row in rows]
    assert verdicts == sorted(verdicts, key=["pass", "inconclusive", "fail"].index)
    assert f"{title_of(rows[0]['method'])} ranks first" in comparison(result, 0)[0].text


@pytest.mark.parametrize("repeats", [1, 20])
@pytest.mark.parametrize(("verdicts", "whole"), [("pass pass pass fail", "pass"), ("pass fail", "fail")])
def test_a_whole_outputs_verdict_goes_by_proportion(study, verdicts, whole, repeats):
    result = study.explain("attention")
    checks = [{"verdict": verdict} for verdict in verdicts.split()]
    checks += [{"verdict": "inconclusive", "reason": "nothing_moves"}] * 5
    result = replace(result, targets=[replace(result.targets[0], checks={"challenge": c}) for c in checks * repeats])
    assert whole_verdicts(result) == {"challenge": whole}
    assert whole_output_sentence(result).tone == whole
