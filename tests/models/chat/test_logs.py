"""One conversation, in each form that logs keep it in, is read as the same messages."""

import gzip
import json

import pandas as pd
import pytest

import heedmap
from heedmap.models.batch.columns import Signature
from heedmap.models.batch.inputs import read_inputs, signature_for
from heedmap.models.data.conversations import read_request
from heedmap.models.data.files.reading import ReadOptions
from heedmap.models.data.files.source import data_folder
from tests.cases.chat import AGENT_TEMPLATE, saved_chat
from tests.support import run_heedmap

FIND = {
    "name": "find",
    "description": "Finds it.",
    "parameters": {"type": "object", "properties": {"id": {"type": "string"}}},
}
TOOLS = [{"type": "function", "function": FIND}]
CALL = {"type": "function", "function": {"name": "find", "arguments": {"id": "A7"}}}
MESSAGES = [
    {"role": "system", "content": "Be brief."},
    {"role": "user", "content": "Where is A7?"},
    {"role": "assistant", "content": "", "tool_calls": [CALL]},
    {"role": "tool", "content": '{"at": "Rome"}'},
    {"role": "assistant", "content": "In Rome.", "reasoning_content": "It says Rome."},
]
BARE_CALL = {"name": "find", "arguments": '{"id": "A7"}'}
SENT = [
    {"role": "developer", "content": [{"type": "text", "text": "Be brief."}]},
    {"role": "User", "content": "Where is A7?"},
    {"role": "assistant", "content": None, "tool_calls": [{"type": "function", "function": BARE_CALL}]},
    {"role": "tool", "content": '{"at": "Rome"}'},
]
REPLY = {"role": "assistant", "content": "In Rome.", "reasoning": "It says Rome.", "refusal": None}
COMPLETION = {"id": "c1", "choices": [{"index": 0, "message": REPLY}]}
REQUEST = {"model": "m", "temperature": 0.2, "seed": -1, "messages": SENT, "tools": TOOLS, "tool_choice": "auto"}
LEGACY = [*SENT[:2], {"role": "assistant", "function_call": BARE_CALL}, {**SENT[3], "role": "function"}, REPLY]
FORMS = {
    "request": {**REQUEST, "response": COMPLETION},
    "choices": {**REQUEST, **COMPLETION},
    "nested": {"request": REQUEST, "response": COMPLETION},
    "batch file": {"custom_id": "c1", "method": "POST", "body": REQUEST, "response": {"body": COMPLETION}},
    "legacy": {"messages": LEGACY, "functions": [FIND]},
    "sharegpt": {
        "system": "Be brief.",
        "tools": json.dumps([FIND]),
        "conversations": [
            {"from": "human", "value": "Where is A7?"},
            {"from": "function_call", "value": json.dumps({"name": "find", "arguments": {"id": "A7"}})},
            {"from": "observation", "value": '{"at": "Rome"}'},
            {"from": "gpt", "value": "In Rome.", "reasoning": "It says Rome."},
        ],
    },
    "anthropic": {
        "system": [{"type": "text", "text": "Be brief."}],
        "tools": [{"name": "find", "description": "Finds it.", "input_schema": FIND["parameters"]}],
        "messages": [
            SENT[1],
            {"role": "assistant", "content": [{"type": "tool_use", "name": "find", "input": {"id": "A7"}}]},
            {"role": "user", "content": [{"type": "tool_result", "content": '{"at": "Rome"}'}]},
        ],
        "response": {
            "role": "assistant",
            "content": [{"type": "thinking", "thinking": "It says Rome."}, {"type": "text", "text": "In Rome."}],
        },
    },
}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return saved_chat(tmp_path_factory.mktemp("agent"), template=AGENT_TEMPLATE)


@pytest.fixture(scope="module")
def model(folder):
    return heedmap.load(folder)


def items_in(model, inputs, columns=None, **shared):
    options = ReadOptions.of(columns)
    signature = signature_for(Signature.all_of(model), inputs, options, shared)
    assert signature.task == "chat"
    return list(read_inputs(signature, inputs, options, None, shared).items)


def saved(rows, file):
    if file.suffix == ".gz":
        file.write_bytes(gzip.compress("\n".join(map(json.dumps, rows)).encode()))
    elif file.suffix == ".json":
        file.write_text(json.dumps(rows, indent=1))
    elif file.stem == "flat":
        pd.json_normalize(rows).to_csv(file, index=False)
    elif file.stem == "printed":
        pd.DataFrame(rows).to_csv(file, index=False)
    else:
        cells = pd.DataFrame(rows).map(lambda cell: json.dumps(cell) if isinstance(cell, list | dict) else cell)
        getattr(cells, f"to_{file.suffix[1:]}")(file, index=False)
    return file


@pytest.mark.parametrize("name", ["log.jsonl.gz", "log.json", "log.csv", "printed.csv", "log.parquet"])
@pytest.mark.parametrize("form", FORMS)
def test_each_form_is_the_same_conversation(model, form, name, tmp_path):
    request = read_request(saved([FORMS[form]], tmp_path / name))
    assert (request.messages, request.tools) == (MESSAGES, TOOLS)
    items = items_in(model, saved([FORMS[form]] * 2, tmp_path / name))
    assert [item.error or item.arguments for item in items] == [{"messages": MESSAGES, "tools": TOOLS}] * 2


def test_a_request_that_pandas_flattened_keeps_its_tools_and_reply(model, tmp_path):
    (item,) = items_in(model, saved([FORMS["nested"]], tmp_path / "flat.csv"))
    assert item.arguments == {"messages": MESSAGES, "tools": TOOLS}


def test_parquets_padding_does_not_reach_the_prompt(model, tmp_path):
    other = {
        "type": "function",
        "function": {"name": "stop", "parameters": {"properties": {"why": {"type": "string"}}}},
    }
    rows = [{"messages": MESSAGES, "tools": TOOLS}, {"messages": MESSAGES[:2], "tools": [other]}]
    pd.DataFrame(rows).to_parquet(file := tmp_path / "log.parquet")
    for inputs in (file, frame := pd.read_parquet(file)):
        assert [item.arguments for item in items_in(model, inputs)] == rows
    assert read_request(frame.iloc[1].to_dict()).tools == [other]


def test_lists_of_messages_are_conversations_and_one_is_explained_at_a_time(model, tmp_path):
    for name in ("log.jsonl.gz", "log.json"):
        file = saved([MESSAGES, MESSAGES[:2]], tmp_path / name)
        assert [item.arguments["messages"] for item in items_in(model, file)] == [MESSAGES, MESSAGES[:2]]
        with pytest.raises(heedmap.InputError, match="list of 2 conversations"):
            read_request(file)
        file = saved(MESSAGES, tmp_path / name)
        assert (
            [item.arguments["messages"] for item in items_in(model, file)]
            == [read_request(file).messages]
            == [MESSAGES]
        )


@pytest.mark.parametrize(
    ("log", "message"),
    [
        ([{"role": "user", "content": [{"type": "text", "text": "Hi"}, {"type": "image_url"}]}], "1 has .*'image_url'"),
        ([{"role": "tool", "content": [{"type": "image"}]}], "'image'"),
        ([{"role": "user", "content": "Hi", "images": ["a.png"]}], "'images'"),
        ([{"role": "user", "parts": ["Hi"]}], "no content"),
        ({**REQUEST, "response": {"error": "Too many requests"}}, "no choices.*Too many"),
    ],
)
def test_what_cannot_be_read_is_refused_by_name(log, message):
    with pytest.raises(heedmap.InputError, match=message):
        read_request(log)


def test_a_batch_names_the_fault_even_if_every_log_has_it(model):
    (item,) = items_in(model, [{"body": REQUEST, "response": {"status_code": 429}}])
    assert "no choices" in item.error


def test_a_reply_or_a_question_that_is_logged_twice_counts_once(model):
    rows = [
        {"model": "m", "messages": MESSAGES, "question": "Where is A7?", "response": one}
        for one in ("In Rome.", COMPLETION)
    ]
    assert [item.arguments for item in items_in(model, rows)] == [{"messages": MESSAGES}] * 2


def test_a_reply_can_be_the_label_instead(model):
    (item,) = items_in(model, [{"messages": SENT, "response": COMPLETION}], {"label": DOTTED["output"]})
    assert (item.arguments, item.label) == ({"messages": MESSAGES[:4]}, "In Rome.")


def test_a_refusal_is_the_answer():
    assert read_request([{"role": "assistant", "content": None, "refusal": "No."}]).messages[0]["content"] == "No."


def test_a_requests_tools_and_settings_reach_the_template_and_its_limit_is_no_error(model, tmp_path):
    request = {**REQUEST, "messages": SENT[:2], "chat_template_kwargs": {"enable_thinking": False}}
    rows = [{"body": request | {"max_tokens": 2}}, {"body": request | {"max_tokens": 9999}, "response": "Rome."}]
    batch = heedmap.batch(model, rows, tmp_path, check=False)
    own, logged = batch.explanation(0), batch.explanation(1)
    assert (own.settings["max_tokens"], logged.prediction["output"]) == (2, "Rome.")
    stock = {"tools": TOOLS, "enable_thinking": False, "add_generation_prompt": True, "tokenize": False}
    assert own.context["prompt"] == model.tokenizer.apply_chat_template(MESSAGES[:2], **stock)


def test_every_turn_gets_a_row(model):
    rows = [{"id": "a", "messages": [*MESSAGES, SENT[1]], "label": "Rome"}, {"id": "b", "messages": SENT[:2]}]
    first, second, third = items_in(model, rows, turn="all")
    assert (first.id, first.arguments, first.label) == ("a/turn-1", {"messages": MESSAGES[:3], "turn": 1}, None)
    assert (second.id, second.arguments, second.label) == ("a/turn-2", {"messages": MESSAGES, "turn": 2}, "Rome")
    assert "no turn to explain" in third.error


NESTED = {"input": {"query": "Who?"}, "retrieval": {"docs": [{"text": "A."}, {"text": "B."}]}, "response": COMPLETION}
DOTTED = {"question": "input.query", "passage": "retrieval.docs.text", "output": "response.choices.0.message.content"}


@pytest.mark.parametrize("name", ["log.jsonl.gz", "log.csv", "flat.csv", "log.parquet"])
def test_dotted_names_reach_nested_fields(model, name, tmp_path):
    (item,) = items_in(model, saved([NESTED], tmp_path / name), DOTTED)
    assert item.arguments == {"question": "Who?", "passage": ["A.", "B."], "output": "In Rome."}


def test_dotted_names_take_any_letter_case_and_a_broken_cell_is_no_empty_one(model, tmp_path):
    cut = json.dumps(NESTED["retrieval"])[:-5]
    rows = [{name.upper(): value for name, value in row.items()} for row in (NESTED, NESTED | {"retrieval": cut})]
    whole, broken = items_in(model, saved(rows, tmp_path / "log.csv"), DOTTED)
    assert whole.arguments["passage"] == ["A.", "B."] and "'RETRIEVAL' is not valid JSON" in broken.error


def test_a_real_column_wins_and_nested_fields_are_offered(model):
    (item,) = items_in(model, [NESTED | {"input.query": "Why?"}], DOTTED)
    assert item.arguments["question"] == "Why?"
    columns = {}
    for role in ("question", "passage"):
        with pytest.raises(heedmap.Question) as asked:
            items_in(model, [NESTED], columns)
        assert {role: DOTTED[role]} in asked.value.choices.values()
        columns[role] = DOTTED[role]
    assert items_in(model, [NESTED], columns)[0].arguments["output"] == "In Rome."


DEEPEVAL = {"input": "Who?", "actual_output": "Ada.", "expected_output": "Bo", "context": "Ideal."}


@pytest.mark.parametrize(("name", "read"), [("log.json", ["A; a.", "B."]), ("log.csv", "A; a.|B.")])
def test_deepevals_names_are_known(model, name, read, tmp_path):
    (item,) = items_in(model, saved([DEEPEVAL | {"retrieval_context": read}], tmp_path / name))
    assert (item.arguments, item.label) == ({"question": "Who?", "passage": ["A; a.", "B."], "output": "Ada."}, "Bo")


@pytest.mark.parametrize(
    ("cell", "passages"),
    [("A.;B.", [["A.", "B."], "A.;B."]), ("|a|b|", [["", "a", "b", ""], "|a|b|"]), ("", ["Ideal.", []])],
)
def test_documents_that_could_be_read_two_ways_are_a_question(model, cell, passages, tmp_path):
    file = saved([DEEPEVAL | {"retrieval_context": cell}], tmp_path / "log.csv")
    with pytest.raises(heedmap.Question) as asked:
        items_in(model, file)
    assert [items_in(model, file, one)[0].arguments["passage"] for one in asked.value.choices.values()] == passages


def test_a_logs_own_columns_are_not_taken_for_settings(model):
    own = {"turn": "3", "template": "v2", "support": "tier 1", "conversation": "c9", "choices": '["A", "B"]'}
    ragas = {"user_input": "Who?", "retrieved_contexts": ["A."], "response": "Ada.", "reference": "Bo"}
    (item,) = items_in(model, [ragas | own])
    assert (item.arguments, item.slices) == ({"question": "Who?", "passage": ["A."], "output": "Ada."}, own)


@pytest.mark.skipif(not data_folder("chat"), reason="needs HEEDMAP_DATA")
def test_real_logs_are_read_as_they_are(model):
    airline = data_folder("chat", "airline-agent.jsonl.xz")
    logs = pd.read_json(airline, lines=True)["messages"]
    turns = items_in(model, airline, turn="all")
    assert len(turns) == sum(one["role"] == "assistant" for log in logs for one in log)
    assert not any(item.error for item in turns)

    ragtruth = data_folder("chat", "ragtruth-qa.jsonl.xz")
    with pytest.raises(heedmap.Question, match=r"question=source\.question"):
        items_in(model, ragtruth)
    names = {"question": "source.question", "passage": "source.passages", "output": "responses.0.response"}
    outputs = [responses[0]["response"] for responses in pd.read_json(ragtruth, lines=True)["responses"]]
    assert [item.arguments["output"] for item in items_in(model, ragtruth, names)] == outputs


def test_explain_takes_a_turn_with_tools_and_settings_and_prints_the_reasoning_apart(folder, model, tmp_path, capsys):
    files = ["--messages-file", saved([*MESSAGES, SENT[1]], tmp_path / "log.jsonl.gz"), "--out", tmp_path / "why.json"]
    flags = ["--turn", "-1", "--template", "enable_thinking=true", "--against", "In Oslo.", "--support", "none"]
    run_heedmap([*map(str, ["explain", folder, *files, *flags, "--tools-file", saved(TOOLS, tmp_path / "tools.json")])])
    given = {"messages": MESSAGES, "tools": TOOLS, "template": {"enable_thinking": True}, "against": "In Oslo."}
    assert heedmap.read(tmp_path / "why.json").inputs == given
    printed = capsys.readouterr().out
    assert "“In Rome.”\nIts reasoning, before that:\n  | It says Rome.\n" in printed and "Not checked" in printed
