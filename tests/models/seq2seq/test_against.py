"""One whole output against another, held against the stock network."""

import math

import pytest
import torch

import heedmap
from tests.cases import seq2seq as cases
from tests.cases.seq2seq import SOURCE
from tests.support import headline_in, new_path, report_of, run_heedmap

WITHOUT = [
    "old bridge opened today.",
    "The bridge opened today.",
    "The old opened today.",
    "The old bridge today.",
    "The old bridge opened .",
    "The old bridge opened today",
]


@torch.no_grad()
def stock(model, source, output):
    """The log-probability of a whole output, from transformers' own loss."""
    prompt = model.tokenizer.encode(source)
    if model.network.config.is_encoder_decoder:
        ids, labels = prompt, (written := model.tokenizer.encode(output))
    else:
        written = model.tokenizer.encode(f" {output}")
        ids, labels = prompt + written, [-100] * len(prompt) + written
    return -len(written) * model.network(torch.tensor([ids]), labels=torch.tensor([labels])).loss.item()


@pytest.mark.parametrize("make", [cases.gpt2, cases.t5])
def test_the_score_and_the_values_are_the_stock_models(make):
    model = make()

    def lead(source):
        return stock(model, source, "die alte Bahn") - stock(model, source, "sie er")

    result = model.explain(SOURCE, output="die alte Bahn", against="sie er")
    (target,) = result.targets
    assert target.score == pytest.approx(lead(SOURCE), abs=1e-4)
    assert target.values == pytest.approx([lead(SOURCE) - lead(source) for source in WITHOUT], abs=1e-4)
    gradients = model.explain(
        SOURCE, output="die alte Bahn", against="sie er", method="integrated_gradients", check=False
    )
    assert gradients.values.sum() == pytest.approx(lead(SOURCE) - gradients.targets[0].baseline_score, rel=0.05)


@pytest.mark.parametrize("outputs", [("N AY1 T", "N IH1 T"), ("N IH1 T", "N AY1 T")])
def test_the_evidence_turns_the_preference_whichever_output_is_explained(outputs):
    model = heedmap.load("pronouncer")
    result = model.explain("knight", output=outputs[0], against=outputs[1])
    gone = {unit.start for unit in result.evidence}
    left = "".join(letter for at, letter in enumerate("knight") if at not in gone)
    night, knit = (model.problem(source=left, output=one).scores.sum() for one in ("N AY1 T", "N IH1 T"))
    assert result.verdict == "pass" and knit > night
    assert "the model prefers “N IH1 T”" in result.summary


def test_a_language_models_own_end_token_is_not_held_against_it():
    model = cases.gpt2()
    written = model.network.generate(torch.tensor([model.tokenizer.encode(SOURCE)]), max_new_tokens=10)[0, -10:]
    model.network.generation_config.eos_token_id = int(written[written != written[0]][0])
    model = heedmap.wrap(model.network, model.tokenizer)
    own, against = model.problem(source=SOURCE), model.problem(source=SOURCE, against="die")
    assert not own.case.prediction["cut_short"]
    assert against.scores.item() == pytest.approx(own.scores[:-1].sum().item() - stock(model, SOURCE, "die"), abs=1e-4)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"against": "die"}, "the very output"),
        ({"against": " "}, "other output is empty"),
        ({"against": "sie", "token": 0}, "Leave token and contrast out"),
        ({"against": "sie", "score": "probability"}, "Leave score out"),
        ({"against": "sie", "method": "attention"}, "its own attention"),
    ],
)
def test_what_does_not_go_with_it_is_refused(given, message):
    with pytest.raises(heedmap.InputError, match=message):
        cases.gpt2().explain(SOURCE, output="die", **given)


def test_the_command_a_batch_and_a_report_show_both_outputs():
    model, saved = heedmap.load("pronouncer"), new_path("why.json")
    run_heedmap(["explain", "pronouncer", "--source", "knight", "--against", "N IH1 T", "--brief", "--out", str(saved)])
    result = heedmap.read(saved)
    own, other = (model.problem(source="knight", output=one).scores.sum().item() for one in (None, "N IH1 T"))
    assert result.targets[0].score == pytest.approx(own - other, abs=1e-4)
    report = report_of(result)
    assert headline_in(report).text == "N AY1 T" and "Rather than “N IH1 T”" in headline_in(report).detail
    rows = heedmap.batch(model, [{"source": "knight", "against": "N IH1 T"}], new_path("run")).results()
    assert rows["confidence"][0] == pytest.approx(math.exp(own), abs=1e-4)
