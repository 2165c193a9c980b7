"""A chat model's values against the stock library, run on prompts from which the text was deleted by hand."""

import json
from functools import cache

import numpy as np
import pytest
import torch

import heedmap
from tests.cases.chat import ANSWER, DOCUMENTS, QUESTION, TEMPLATE, prompt_ids, saved_chat, tiny_chat, token_scores
from tests.support import file_of, report_of

ASKED = {"question": QUESTION, "passage": DOCUMENTS}
GIVEN = {**ASKED, "output": ANSWER}
ARCHITECTURES = {
    "llama": ("cached", {}),
    "qwen3": ("cached", {"head_dim": 4}),
    "gpt2": ("cached", {}),
    "mistral": ("exact", {"sliding_window": 8}),
    "gemma2": ("exact", {"head_dim": 4, "sliding_window": 8}),
    "lfm2": ("exact", {"layer_types": ["conv", "full_attention"]}),
}


@cache
def wrapped(kind="llama"):
    return heedmap.wrap(*tiny_chat(kind, **ARCHITECTURES[kind][1]))


def messages_for(documents):
    return [{"role": "user", "content": "Context: {}\n\nQuestion: {}".format("\n\n".join(documents), QUESTION)}]


def sentence_scores(model, documents):
    scores, first = token_scores(model, messages_for(documents)), len(model.tokenizer.encode("Ada did."))
    return np.array([scores[:first].sum(), scores[first:].sum()])


@pytest.mark.parametrize("kind", ARCHITECTURES)
def test_a_value_is_the_fall_when_that_text_is_really_deleted(kind):
    model, (first, second, third) = wrapped(kind), DOCUMENTS
    study = model.study(**GIVEN)
    result, whole = study.explain("occlusion"), sentence_scores(model, DOCUMENTS)
    assert result.settings["route"] == ARCHITECTURES[kind][0]
    assert [target.score for target in result.targets] == pytest.approx(whole, abs=1e-3)
    deleted = {
        0: ["Ada built it. It is red.", second, third],
        1: ["It is old. It is red.", second, third],
        4: [first, "Dogs bark.\n\nBees hum.", third],
        7: [first, second, "Rain fell."],
    }
    for unit, documents in deleted.items():
        assert result.values[unit] == pytest.approx(whole - sentence_scores(model, documents), abs=1e-3)
    reliance = [sentence["reliance"] for sentence in result.context["sentences"]]
    assert reliance == pytest.approx(whole - sentence_scores(model, []), abs=1e-3)

    auto = study.explain()
    assert auto.method == "auto" and auto.measured.any() and not auto.values[~auto.measured].any()
    assert auto.values[auto.measured] == pytest.approx(result.values[auto.measured], abs=1e-4)
    assert ("key_masking" in study.methods) == (result.settings["route"] == "cached")


def test_an_estimate_hides_one_sentences_keys_from_all_that_follows_the_documents():
    model = wrapped()
    prompt, answer = prompt_ids(model, messages_for(DOCUMENTS)), model.tokenizer.encode("Ada did.")
    text = model.tokenizer.decode(prompt)
    start, end, after = (len(model.tokenizer.encode(text.partition(cut)[0])) for cut in (" Ada", " It is red", "\n\nQ"))
    seen = torch.ones(len(prompt + answer), len(prompt + answer)).tril().bool()
    seen[after:, start:end] = False
    with torch.no_grad():
        logits = model.network(torch.tensor([prompt + answer]), attention_mask=seen[None, None]).logits
    expected = logits[0, len(prompt) - 1 : -1].log_softmax(-1)[range(len(answer)), answer].sum()
    estimate = model.problem(**GIVEN).removal.estimate.score(torch.arange(8) != torch.tensor([[1], [5]]))
    assert estimate[0, 0].item() == pytest.approx(expected.item(), abs=1e-3)


def test_units_and_targets_name_their_own_characters():
    model = wrapped()
    for level, count in {"sentences": 8, "documents": 3}.items():
        units = model.explain(**GIVEN, units=level).units
        assert [DOCUMENTS[unit.details["document"]][unit.start : unit.end] for unit in units] == [
            u.label for u in units
        ]
        assert len(units) == count and {unit.kind for unit in units} == {"passage"}
    assert [unit.label for unit in model.problem(**GIVEN, units="words").units][:3] == ["It", "is", "old"]
    assert [target.label for target in model.problem(**GIVEN).targets] == ["Ada did.", "It is red."]
    assert model.problem(**ASKED, output=1820).case.prediction["output"] == "1820"
    (span,) = model.explain(**GIVEN, span=[0, 3]).targets
    assert (span.label, span.score) == ("Ada", pytest.approx(token_scores(model, messages_for(DOCUMENTS))[:3].sum()))


def test_an_answer_that_fills_the_context_is_told():
    full = wrapped().problem(question=QUESTION, passage=[None, "x" * 459])
    assert "context is full" in full.case.warnings[0] and full.units[0].details["document"] == 1


def test_a_span_names_the_tokens_that_are_scored_and_no_word_after_its_last_space():
    model = heedmap.wrap(*tiny_chat(words=["Ada"]))
    for span in ([0, 3], [0, 4], [1, 2]):
        problem = model.problem(**GIVEN, span=span)
        assert problem.targets[0].label == "Ada"
        assert problem.scores.item() == pytest.approx(token_scores(model, messages_for(DOCUMENTS))[0], abs=1e-3)


@pytest.mark.parametrize("kind", ["llama", "bloom"])
def test_attention_is_made_on_request_and_is_the_models_own_pooled(kind):
    network, tokenizer = tiny_chat(kind)
    model = heedmap.wrap(network, tokenizer)
    study = model.study(**GIVEN, units="documents")
    result = study.explain()
    assert not result.attention
    (maps,) = study.with_attention(result).attention
    prompt, answer = prompt_ids(model, messages_for(DOCUMENTS)), tokenizer.encode("Ada did.")
    network.set_attn_implementation("eager")
    weights = network(torch.tensor([prompt + answer]), output_attentions=True).attentions[1][0, 2].detach()
    start, end = (len(tokenizer.encode(tokenizer.decode(prompt).partition(cut)[0])) for cut in ("Dogs", "\n\nRain"))
    assert maps.heads[1, 2][0, 1] == pytest.approx(
        weights[len(prompt) - 1 : -1, start:end].sum(1).mean().item(), abs=1e-3
    )
    assert maps.heads[1, 2].sum(axis=1) == pytest.approx(1, abs=1e-3)
    assert model.explain(**GIVEN, attention=True).attention


def test_long_documents_cost_a_few_passes_and_no_whole_map():
    network, tokenizer = tiny_chat(words=["documentation "], max_position_embeddings=4096)
    model, lengths = heedmap.wrap(network, tokenizer), []
    passage = " ".join(f"Fact {number} is {'documentation ' * 12}." for number in range(120))
    assert len(passage) > 20_000
    network.get_input_embeddings().register_forward_hook(lambda _, ids, __: lengths.append(ids[0].numel()))
    result = model.explain(question=QUESTION, passage=passage, output="Ada.", method="key_masking")
    assert sum(lengths) < 3.5 * len(tokenizer.encode(result.context["prompt"])) and not result.attention


def test_half_precision_is_kept_and_its_rounding_is_not_evidence():
    network, tokenizer = tiny_chat()
    result = heedmap.wrap(network.bfloat16(), tokenizer).explain(**GIVEN, method="occlusion")
    assert network.dtype == torch.bfloat16 and "half precision" in result.warnings[0]
    rounding, exact = np.array(result.settings["rounding"]), wrapped().explain(**GIVEN, method="occlusion").values
    assert ((result.values == 0) | (abs(result.values) > rounding)).all()
    assert (np.sign(result.values) == np.sign(exact))[result.values != 0].all() and result.values.any()


def test_what_if_deletes_and_writes_again_and_every_check_runs(tmp_path):
    model = wrapped()
    study = model.study(**ASKED, max_tokens=4)
    again = model.predict(question=QUESTION, passage=DOCUMENTS[1:], max_tokens=4).output
    changed = study.without_units([0, 1, 2])
    assert changed.outcome.text == f"“{again}”" and not changed.after.values[:3].any()
    result = study.compare(study.explain(check=True, samples=2))
    assert {"challenge", "deletion", "randomisation"} <= set(result.targets[0].checks)
    assert heedmap.read(heedmap.export(result, tmp_path / "why.json")).to_dict() == json.loads(
        json.dumps(result.to_dict())
    )


def test_only_a_sentence_that_rests_on_the_documents_is_challenged():
    study = wrapped().study(question=QUESTION, passage=DOCUMENTS, output="Hi. Ada.")
    result = study.explain(check="quick")
    assert [sentence["rests_on_documents"] for sentence in result.context["sentences"]] == [True, False]
    sourced, unsourced = (target.checks["challenge"] for target in result.targets)
    assert (unsourced["reason"], unsourced["share"], unsourced["missed"]) == ("no_source", None, [])
    assert sourced["share"] is not None and result.verdict == sourced["verdict"]
    reports = [report_of(result, target=at) for at in (0, 1)]
    assert "since “Ada” does not rest on the documents." in reports[1].section.text
    assert ["shares no draws" in report.section.text for report in reports] == [True, False]


@pytest.mark.parametrize("kind", ["llama", "mistral"])
def test_an_answer_for_which_no_documents_were_found_rests_on_none(kind, tmp_path):
    model = wrapped(kind)
    result = model.explain(question=QUESTION, passage=[], output=ANSWER, check=True, samples=2)
    assert [target.score for target in result.targets] == pytest.approx(sentence_scores(model, []), abs=1e-3)
    assert [(one["reliance"], one["rests_on_documents"]) for one in result.context["sentences"]] == [(0, False)] * 2
    assert result.inputs["passage"] == []
    stored = heedmap.read(heedmap.export(result, tmp_path / "why.json"))
    assert "had only the question" in heedmap.export(stored, tmp_path / "why.html").read_text(encoding="utf-8")


def test_a_saved_model_reads_files_and_still_continues_a_source(tmp_path):
    model = heedmap.load(saved_chat(tmp_path / "model"))
    (file := tmp_path / "notes.md").write_text(DOCUMENTS[0])
    result = model.explain(question=QUESTION, passage=[file, *DOCUMENTS[1:]], output=ANSWER)
    assert result.values == pytest.approx(wrapped().explain(**GIVEN).values, abs=1e-4)
    assert (result.task, result.context["titles"][:2]) == ("chat", ["notes.md", "Document 2"])
    plain = model.explain(source="It is", max_tokens=2, method="gradient")
    assert plain.task == "seq2seq" and plain.attention


def test_a_template_that_rewrites_the_text_gets_real_deletions():
    model = heedmap.wrap(*tiny_chat(template=TEMPLATE.replace("| trim", "| upper")))
    result = model.explain(**GIVEN, units="documents", method="occlusion")
    fall = sentence_scores(model, DOCUMENTS) - sentence_scores(model, DOCUMENTS[:2])
    assert result.settings["route"] == "exact" and result.values[2] == pytest.approx(fall, abs=1e-3)


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        ({"question": QUESTION}, "needs a question and a passage"),
        ({**ASKED, "passage": [" ", ""]}, "passage is empty"),
        ({**ASKED, "passage": []}, "passage is empty"),
        ({**ASKED, "passage": [3]}, "must be text"),
        ({**ASKED, "passage": "Long. " * 200}, "context holds 512"),
        ({**ASKED, "messages": []}, "whole conversation"),
        ({"messages": [{"content": "Hello"}]}, "needs a role"),
        ({"messages": "not JSON"}, "JSON"),
        ({**ASKED, "units": "messages"}, "has no messages"),
        ({**GIVEN, "span": [5, 99]}, "span's end"),
        ({**GIVEN, "span": [3, 4]}, "only white space"),
        ({"messages": [*messages_for([]), {"role": "assistant", "content": None}]}, "no text to explain"),
        ({**GIVEN, "output": " "}, "answer is empty"),
        ({**GIVEN, "method": "integrated_gradients"}, "a deletion has no gradient"),
    ],
)
def test_bad_input_gets_a_message(inputs, message):
    with pytest.raises(heedmap.InputError, match=message):
        wrapped().explain(**inputs)


def test_a_document_in_an_unknown_code_page_is_refused_with_advice_that_works():
    with pytest.raises(heedmap.InputError, match=r"Save it as UTF-8\.$"):
        wrapped().predict(question=QUESTION, passage=[file_of("a.txt", "Мост открыт".encode("cp1251"))])


def test_a_fact_that_is_stated_twice_cites_both_copies_though_each_does_little_alone(hub_model):
    model = hub_model("HuggingFaceTB/SmolLM2-135M-Instruct")
    fact = "The Lumo router's warranty lasts seventeen months."
    documents = [f"It has two antennas. {fact} The box is blue.", f"Setup takes a minute. {fact} It has four ports."]
    asked = {"question": "How long does the Lumo router's warranty last?", "output": "It lasts seventeen months."}
    result = model.explain(passage=documents, **asked)
    cited = heedmap.citations(result)
    assert sorted((result.units[unit].document, result.units[unit].label) for unit in cited) == [(0, fact), (1, fact)]
    assert result.verdict == "pass" and result.values[cited].max() < result.context["sentences"][0]["reliance"] / 4
    assert "sources 1 and 2 together" in report_of(result).section.text


def test_citations_refuse_another_task_and_a_sentence_that_is_not_there():
    with pytest.raises(heedmap.InputError, match="target"):
        heedmap.citations(wrapped().explain(**GIVEN, check=False), 2)
    with pytest.raises(heedmap.InputError, match="chat model"):
        heedmap.citations(heedmap.load("pronouncer").explain(source="cat", check=False))
