"""Lines, and spans of the user's own, against the stock network on text that was deleted by hand."""

import json

import pytest
import torch

import heedmap
from tests.cases import heads, qa, seq2seq
from tests.cases.classify import tiny_classifier
from tests.support import file_of, new_path, report_of, run_heedmap

TEXT = "the film was warm\nand clever\n\nthough slow at the start"


def spans_of(text, *pieces):
    return [[text.index(piece), text.index(piece) + len(piece)] for piece in pieces]


def labels(result):
    return [unit.label for unit in result.units]


@pytest.fixture(scope="module")
def classifier():
    network, tokenizer = tiny_classifier()
    return heedmap.wrap(network.eval(), tokenizer)


@torch.no_grad()
def log_odds(model, *texts):
    logits = model.network(**model.tokenizer(*texts, return_tensors="pt")).logits[0]
    return (logits[0] - logits[1:].logsumexp(0)).item()


@pytest.mark.parametrize(
    ("units", "without"),
    [
        (
            "lines",
            {
                "the film was warm": "and clever though slow at the start",
                "and clever": "the film was warm though slow at the start",
                "though slow at the start": "the film was warm and clever",
            },
        ),
        (
            spans_of(TEXT, " slow at ", "warm\nand cle"),
            {
                "warm\nand cle": "the film was ver though slow at the start",
                "slow at": "the film was warm and clever though the start",
            },
        ),
        (spans_of(TEXT, "fi"), {"fi": "the lm was warm and clever though slow at the start"}),
    ],
)
def test_a_classifiers_values_are_falls_on_the_text_without_each_unit(classifier, units, without):
    result = classifier.explain(TEXT, units=units, label=0)
    assert labels(result) == list(without)
    falls = [log_odds(classifier, TEXT) - log_odds(classifier, text) for text in without.values()]
    assert result.values[:, 0] == pytest.approx(falls, abs=1e-4)


def test_text_outside_the_spans_stays_in_the_baseline_so_gradients_add_up(classifier):
    units = spans_of(TEXT, "was warm", "slow")
    result = classifier.explain(TEXT, units=units, label=0, method="integrated_gradients", check=False)
    masked = log_odds(classifier, "the film [MASK] [MASK] and clever though [MASK] at the start")
    assert result.targets[0].baseline_score == pytest.approx(masked, abs=1e-4)
    assert result.values.sum() == pytest.approx(log_odds(classifier, TEXT) - masked, rel=0.02)


def test_the_only_span_can_be_evidence_since_text_is_left_without_it():
    model = heedmap.load("pronouncer")
    assert model.predict("knit").output == "N IH1 T"
    result = model.explain("knight", token="AY1", units=[[3, 5]])
    assert result.verdict == "pass" and [unit.label for unit in result.evidence] == ["gh"]


def test_spans_of_a_pair_name_their_text_or_the_user_is_asked(classifier):
    given = {"text": "the film was", "text_pair": "warm and slow", "label": 0, "units": [[0, 8]]}
    with pytest.raises(heedmap.Question) as asked:
        classifier.explain(**given)
    whole = log_odds(classifier, "the film was", "warm and slow")
    for choice, left in zip(asked.value.choices, [("was", "warm and slow"), ("the film was", "slow")], strict=True):
        result = classifier.explain(**asked.value.answered(given, choice))
        assert result.values[:, 0] == pytest.approx([whole - log_odds(classifier, *left)], abs=1e-4)


@pytest.mark.parametrize(
    ("units", "message"),
    [
        ([[0, 99]], "outside the text"),
        ([["passage", 0, 3]], "Choose one of: text"),
        ([0, 3], "two whole numbers"),
        ([], "empty"),
        ([[4, 7], [7, 8]], r"\[7, 8\], “m”, has no token of its own"),
    ],
)
def test_spans_that_cannot_be_units_are_refused(classifier, units, message):
    with pytest.raises(heedmap.InputError, match=message):
        classifier.explain(TEXT, units=units)


def test_a_token_that_two_spans_share_is_deleted_to_the_character(classifier):
    result = classifier.explain("the film was", units=[[0, 7], [7, 12]], label=0, check=False)
    falls = [log_odds(classifier, "the film was") - log_odds(classifier, left) for left in ("m was", "the fil")]
    assert result.values[:, 0] == pytest.approx(falls, abs=1e-4)


@pytest.mark.parametrize(
    ("units", "left"),
    [
        ([["text_pair", 0, 7]], [("the film was", "the start")]),
        ([["text", 4, 8], ["text_pair", 0, 7]], [("the was", "slow at the start"), ("the film was", "the start")]),
    ],
)
def test_a_similarity_is_that_of_the_retyped_texts(units, left):
    model, inputs = heads.CASES["similarity"]()

    @torch.no_grad()
    def cosine(*texts):
        first, second = (model.network(**model.tokenizer(one, return_tensors="pt"))[0].mean(1) for one in texts)
        return torch.cosine_similarity(first, second).item()

    result = model.explain(**inputs, units=units)
    falls = [cosine(inputs["text"], inputs["text_pair"]) - cosine(*texts) for texts in left]
    assert result.values[:, 0] == pytest.approx(falls, abs=1e-5)


@pytest.mark.parametrize("name", ["masked", "unmasked", "tag", "zero-shot"])
def test_other_heads_give_a_span_the_value_of_the_same_word(name):
    model, inputs = heads.CASES[name]()
    words = model.explain(**inputs, method="occlusion", check=False)
    result = model.explain(**inputs, units=spans_of(inputs["text"], "slow", "start"))
    expected = [words.values[labels(words).index(word), 0] for word in ("slow", "start")]
    assert labels(result) == ["slow", "start"] and result.values[:, 0] == pytest.approx(expected, abs=1e-4)


def test_spans_are_of_the_passage_unless_they_name_the_question():
    model, (question, passage) = qa.bert(), qa.INPUTS.values()

    @torch.no_grad()
    def score(question, passage):
        read = model.tokenizer(question, passage, return_tensors="pt")
        output, at = model.network(**read), read["input_ids"][0].tolist().index(model.tokenizer.vocab["1932"])
        return (output.start_logits[0, at] + output.end_logits[0, at]).item()

    units = [*spans_of(passage, "The old", "Trains and bicycles"), ["question", 0, 8]]
    result = model.explain(question, passage, answer="1932", score="span_logit", units=units)
    left = [
        ("the bridge opened?", passage),
        (question, "bridge opened in 1932. Trains and bicycles cross it daily."),
        (question, "The old bridge opened in 1932. cross it daily."),
    ]
    assert labels(result) == ["When was", "The old", "Trains and bicycles"]
    assert result.values[:, 0] == pytest.approx([score(question, passage) - score(*texts) for texts in left], abs=1e-4)


def test_spans_outside_the_answers_window_are_not_dropped_in_silence():
    model, passage = qa.bert(), "Trains cross it daily. " * 20 + "The old bridge opened in 1932."
    given = {"question": "When?", "passage": passage, "answer": "1932", "check": False}
    result = model.explain(**given, units=spans_of(passage, "Trains", "old bridge"))
    assert labels(result) == ["old bridge"] and any("those outside it have no value" in one for one in result.warnings)
    with pytest.raises(heedmap.InputError, match="none of your spans"):
        model.explain(**given, units=[[0, 6]])


@pytest.mark.parametrize(
    ("units", "left"),
    [
        ("lines", ["opened today.", "The old bridge"]),
        ([[4, 14], [22, 28]], ["The\nopened today.", "The old bridge\nopened"]),
    ],
)
def test_a_generators_units_are_cut_from_its_source(units, left):
    model, source = seq2seq.gpt2(), "The old bridge\nopened today."
    output = model.tokenizer.encode(" die alte")

    @torch.no_grad()
    def score(text):
        logits = model.network(torch.tensor([model.tokenizer.encode(text) + output])).logits[0, -3:-1]
        return logits.log_softmax(-1)[[0, 1], output]

    result = model.explain(source, output=" die alte", units=units)
    assert [unit.kind for unit in result.units] == ["source", "source", *["prefix"] * (units == "lines")]
    assert result.values[:2] == pytest.approx(
        torch.stack([score(source) - score(one) for one in left]).numpy(), abs=1e-4
    )


def test_a_span_groups_the_symbols_of_our_own_generator():
    model = seq2seq.ours()
    result = model.explain("knight", output="N AY1 T", units=[[3, 5]])
    whole, left = (model.problem(source=source, output="N AY1 T").scores for source in ("knight", "knit"))
    assert labels(result) == ["gh"] and result.values[0] == pytest.approx((whole - left).numpy(), abs=1e-5)


def test_patching_takes_a_text_that_the_spans_do_not_fit(classifier):
    patched = [
        classifier.study("the film though", label=0, units=units).patch("the film at", exact=True).values
        for units in ([[9, 15]], "words")
    ]
    assert patched[0] == pytest.approx(patched[1]) and patched[0].any()


def test_the_command_a_batch_and_a_report_all_take_spans():
    model, saved, units = heedmap.load("pronouncer"), new_path("why.json"), [[0, 1], [3, 5]]
    expected = model.explain("knight", units=units)
    run_heedmap(["explain", "pronouncer", "--source", "knight", "--units", json.dumps(units), "--out", str(saved)])
    table = file_of("words.csv", f'source,units\nknight,"{units}"\nlamb,lines\n')
    batch = heedmap.batch(model, table, new_path("run"))
    for result in (heedmap.read(saved), batch.explanation(0)):
        assert labels(result) == ["k", "gh"] and result.values == pytest.approx(expected.values, abs=1e-4)
    assert labels(batch.explanation(1))[0] == "lamb"
    painted = report_of(batch.explanation(0)).select_one(".hm-text")
    assert [(part["class"][0], part.text) for part in painted.select("span")] == [
        ("hm-mark", "k"),
        ("hm-outside", "ni"),
        ("hm-mark", "gh"),
        ("hm-outside", "t"),
    ]
