"""Reliance and support are shown as two questions, for documents, conversations, calls and stored results."""

import json
from dataclasses import replace
from functools import cache
from pathlib import Path

import numpy as np
import pytest
from bs4 import BeautifulSoup
from streamlit.testing.v1 import AppTest

import heedmap
from heedmap.app.workbench.pages.chat import EXAMPLES
from heedmap.models.backbones.hugging_face import download
from heedmap.models.data.conversations import conversations_in
from tests.cases.chat import AGENT_TEMPLATE, ANSWER, DOCUMENTS, QUESTION, tiny_chat
from tests.support import report_of

STORED = sorted((Path(__file__).parents[1] / "formats" / "chat").iterdir())
GREEN = ".hm-pass, .hm-supported"
SOURCED = {"rests_on_documents": True, "relies": True}


@cache
def model():
    return heedmap.wrap(*tiny_chat(template=AGENT_TEMPLATE, max_position_embeddings=4096))


@cache
def compared():
    study = model().study(question=QUESTION, passage=DOCUMENTS, output=ANSWER)
    return study.compare(study.explain(), ["auto"])


def said(role, content):
    return {"role": role, "content": content}


def with_sentences(result, *changes):
    sentences = [one | change for one, change in zip(result.context["sentences"], changes, strict=True)]
    return replace(result, context={**result.context, "sentences": sentences, "support_model": "a/judge"})


def texts(page, selector):
    return [" ".join(tag.text.split()) for tag in page.select(selector)]


@pytest.mark.parametrize("supported", [None, False, True])
def test_nothing_is_green_but_a_sentence_that_the_sources_say(supported):
    result = with_sentences(compared(), *[{"supported": supported}] * 2)
    passed = {"challenge": result.targets[0].checks["challenge"] | {"verdict": "pass", "reason": "confirmed"}}
    rows = [row | {"verdicts": ["pass"] * 2, "reasons": ["confirmed"] * 2} for row in result.experiments["comparison"]]
    targets = [replace(target, checks=passed) for target in result.targets]
    result = replace(result, targets=targets, experiments={"comparison": rows})
    for page in (report_of(result), BeautifulSoup(result._repr_html_(), "html.parser")):
        assert bool(page.select(GREEN)) == bool(supported)


def test_a_sentence_that_relies_on_a_source_that_does_not_say_it_is_called_out_while_another_is_chosen():
    place = {"document": 0, "start": 11, "end": 24}
    result = with_sentences(
        compared(), SOURCED | {"supported": True, "checked_against": [place]}, SOURCED | {"supported": False}
    )
    page = report_of(result, target=0)
    assert texts(page, ".hm-reply .hm-warning") == ["Relies on a source that does not say it: “It is red.”"]
    assert texts(page, ".hm-claim .hm-tag") == ["✓ supported", "! unsupported"]
    assert "The sources say “Ada built it.” Judged by a/judge" in page.select_one(".hm-remark.hm-statement").text
    assert {row["data-status"] for row in page.select("tr[data-status]")} == {"supported", "unsupported"}


def test_each_word_is_painted_by_its_own_reliance():
    words = [
        {"start": 0, "end": 3, "text": "Ada", "reliance": 18.0},
        {"start": 4, "end": 7, "text": "did", "reliance": 0},
    ]
    taken, other = report_of(with_sentences(compared(), {"words": words}, {"words": []})).select(".hm-word")
    assert (taken.text, taken["title"]) == ("Ada", "+18 nats") and taken["style"].endswith(",0.720)")
    assert other.text == "did" and other["style"].endswith(",0.000)")


@pytest.mark.parametrize(
    ("relies", "roles", "origin"),
    [
        (True, {"assistant": 20.0, "user": 1.0}, "From an earlier answer"),
        (True, {"assistant": 0.1, "user": 9.0}, "From the user's message"),
        (False, {"user": 0.1, "reasoning": 9.0}, "From its reasoning"),
        (False, {"user": 0.1}, "Not from the conversation"),
    ],
)
def test_a_sentence_that_does_not_rest_on_the_documents_says_where_it_came_from(relies, roles, origin):
    messages = [said("system", "It is old."), said("user", "Who?"), said("assistant", "Ada."), said("user", "Who?")]
    result = model().explain(messages=messages, output="Ada.", check=False)
    page = report_of(with_sentences(result, {"rests_on_documents": False, "relies": relies, "roles": roles}))
    assert texts(page, ".hm-unsourced") == [origin.lower()]
    assert texts(page, ".hm-statement strong") == [f"{origin}:"] and "from the documents" not in page.text


def test_a_call_is_drawn_as_one_under_its_reasoning_and_its_sources_as_they_were_said():
    *log, last = EXAMPLES["An order id from the wrong place"]["messages"]
    last = json.loads(json.dumps(last).replace("34.5", "7")) | {"reasoning_content": "<script>x</script> costs $5$."}
    tools = [{"type": "function", "function": {"name": "refund", "description": "Pay **back**."}}]
    page = report_of(model().explain(messages=[*log, last], tools=tools, method="key_masking", check=False), target=1)
    assert texts(page, ".hm-call > span") == ["Calls", "order_id", "amount"]
    assert texts(page, ".hm-call [data-target] > :first-child") == ["refund", "ZX-1047", "7"]
    assert ["in no source" in row for row in texts(page, ".hm-call")] == [False, False, True]
    assert texts(page, ".hm-turn b") == ["Description", "System", "User", "Assistant calls", "Tool result"]
    assert '"price": 34.5' in texts(page, ".hm-code [data-unit]") and "Pay **back**." in texts(page, "[data-unit]")
    reasoning = page.select_one(".hm-reply details")
    assert reasoning.select_one(".hm-text").text == last["reasoning_content"] and reasoning.select(".hm-word")
    assert "reasoning left out" in reasoning.text and not page.select(f".hm-reply script, {GREEN}")


def test_a_long_conversation_is_folded_around_its_sources_and_loses_nothing():
    rules = " ".join(f"Rule {number} holds for every order here." for number in range(70))
    result = model().explain(
        messages=[said("system", rules), said("user", "Why?")], output="So.", method="attention", check=False
    )
    values = [float(unit.label.startswith("Rule 40 ")) for unit in result.units]
    box = report_of(replace(result, targets=[replace(result.targets[0], values=np.array(values))])).select_one(
        ".hm-documents"
    )
    open_units = [unit.text[:7] for unit in box.select("[data-unit]") if not unit.find_parent("details")]
    assert open_units == ["Rule 39", "Rule 40", "Rule 41", "Why?"] and box["data-first"] == "40"
    for summary in box.select("summary"):
        summary.decompose()
    assert texts(box, ".hm-text") == [rules, "Why?"]


def test_a_contrast_shows_both_answers_and_which_one_a_unit_favours():
    study = model().study(question=QUESTION, passage=DOCUMENTS, output="Ada.", against="<b>Bo.</b>", max_tokens=2)
    result = study.brief(study.explain())
    page = report_of(result)
    assert texts(page, ".hm-cited")[1] == "<b>Bo.</b>" and "favours the other answer" in page.text
    statement = page.select_one(".hm-statement").text
    assert f"“{result.units[result.values[:, 0].argmax()].label}” favours this answer most" in statement
    assert f"prefers {'this' if result.targets[0].score > 0 else 'the other'} answer" in statement
    assert "gives by itself" not in page.text and not page.select(GREEN)


@pytest.mark.parametrize("file", STORED, ids=lambda file: file.stem)
def test_a_result_that_a_release_stored_is_drawn_as_not_checked(file):
    page = report_of(heedmap.read(file))
    assert texts(page, ".hm-claim > :first-child") == ["Ada did.", "It is red."]
    assert texts(page, ".hm-claim .hm-not-checked") == ["not checked"] * 2 and "was saved before" in page.text
    assert "Ada built it." in texts(page, "[data-unit]") and not page.select(GREEN)


def test_a_file_may_hold_one_conversation_or_many():
    messages, shared = [said("user", "Hi."), said("assistant", "Yes?")], {"conversations": [{"from": "human"}]}
    for text, logs in {
        json.dumps(messages, indent=2): [messages],
        "\r\n".join(map(json.dumps, messages)): [messages],
        json.dumps({"messages": messages}): [{"messages": messages}],
        json.dumps([shared, shared], indent=1): [shared, shared],
        f"{json.dumps(messages)}\n\n{json.dumps(shared)}\n": [messages, shared],
    }.items():
        assert conversations_in(text, "log") == logs
    with pytest.raises(heedmap.InputError, match="log, line 2, is not valid JSON"):
        conversations_in('{"messages": []}\n{"messages": }\n', "log")


def test_the_entailment_model_is_downloaded_only_when_the_user_says_so(monkeypatch):
    def page():
        import streamlit as st

        from heedmap.app.workbench.pages import chat

        st.text(str(chat._support()))

    asked = []
    monkeypatch.setattr("heedmap.app.workbench.pages.chat.is_shared", lambda: False)
    monkeypatch.setenv("HEEDMAP_SUPPORT_MODEL", "nobody/judge")
    monkeypatch.setattr(download, "snapshot_download", lambda repo_id, **_: asked.append(repo_id))
    monkeypatch.setattr("heedmap.app.workbench.worker.is_shared", lambda: False)
    app = AppTest.from_function(page, default_timeout=60).run()
    assert "second download, nobody/judge" in app.get("html")[0].proto.body
    assert app.text[0].value == "{'support': 'none'}" and not asked
    app.button[0].click().run()
    assert asked == ["nobody/judge"]
