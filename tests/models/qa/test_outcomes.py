"""A span's scores, and what the whole model answers on the whole passage after a change."""

import math

import pytest
import torch

from tests.cases.qa import INPUTS, bert, qanet

QUESTION, PASSAGE = INPUTS.values()
LONG = " ".join([PASSAGE, "Bicycles cross the old bridge daily.", "It opened when trains cross in 1932."] * 3)


@pytest.mark.parametrize("build", [qanet, bert])
@pytest.mark.parametrize("answer", [None, "old bridge"])
def test_the_log_probability_and_log_odds_are_those_of_the_answers_probability(build, answer):
    results = [
        build().explain(**INPUTS, answer=answer, score=score, method="gradient")
        for score in ("log_probability", "log_odds")
    ]
    probability = results[0].context["explained"]["probability"]
    expected = [math.log(probability), math.log(probability / (1 - probability))]
    assert [result.targets[0].score for result in results] == pytest.approx(expected, abs=1e-4)


def test_an_outcome_is_the_answer_on_the_whole_passage_with_the_word_masked_there():
    model = bert()
    is_early = model.predict(question=QUESTION, passage=LONG, abstain=False).start < len(LONG) / 2
    far_end = (len(LONG) - 5, len(LONG) - 1) if is_early else (0, 3)
    problem = model.problem(question=QUESTION, passage=LONG, answer=far_end, abstain=False, baseline="mask")
    single = [index for index, unit in enumerate(problem.units) if unit.label.lower() not in ("opened", "trains")]
    with model.running():
        outcomes = problem.outcomes_keeping(~torch.eye(len(problem.units), dtype=torch.bool)[single])

    table, index = model.network.get_input_embeddings().weight, model.tokenizer.get_vocab()
    table[index["[UNK]"]] = table[index["[MASK]"]]  # so that a word can be masked in the text itself
    elsewhere = 0
    for unit, outcome in zip((problem.units[index] for index in single), outcomes, strict=True):
        texts = {"question": QUESTION, "passage": LONG}
        texts[unit.kind] = f"{texts[unit.kind][: unit.start]} z {texts[unit.kind][unit.end :]}"
        reread = model.predict(**texts, abstain=False)
        assert f"({reread.probability:.1%})" in outcome.text or f"({reread.probability:.0%})" in outcome.text
        elsewhere += (
            not problem.case.context["window"]["start"] <= reread.start <= problem.case.context["window"]["end"]
        )
    assert problem.case.context["window"]["count"] > 2
    assert elsewhere


def test_switched_heads_are_off_in_every_window():
    model, silenced = bert(), bert()
    study = model.study(question=QUESTION, passage=LONG, abstain=False)
    silenced.network.bert.encoder.layer[1].attention.output.dense.weight.zero_()

    outcome, _ = study.without_heads([head for head in study.head_importance() if head.layer == 1])

    reread = silenced.predict(question=QUESTION, passage=LONG, abstain=False)
    assert outcome.text == f"“{reread.answer}” ({reread.probability:.1%})"


def test_with_a_runner_up_explained_it_is_still_the_models_own_answer_that_stands():
    model = qanet()
    study = model.study(**INPUTS, answer=model.predict(**INPUTS).runners_up[0])

    assert study.without_units([], "gradient").outcome.holds
    assert not study.problem.targets[0].is_predicted
