"""A model behind a server, against the stock network that the server runs. Every server is on 127.0.0.1."""

import json
import pickle
import random
import threading
from functools import cache

import numpy as np
import pytest

import heedmap
from heedmap.attribution import progress
from heedmap.attribution.errors import ServerError
from heedmap.models.batch.folder import Batch
from heedmap.models.tasks.chat.entailment import DEFAULT_MODEL
from heedmap.models.tasks.chat.served import connection
from tests.cases.chat import (
    AGENT_TEMPLATE,
    ANSWER,
    DOCUMENTS,
    QUESTION,
    TEMPLATE,
    chat_tokenizer,
    saved_chat,
    tiny_chat,
    token_scores,
)
from tests.cases.server import StandIn
from tests.conftest import missing
from tests.llama import PYTHON, llama_server, write_gguf
from tests.support import report_of, run_heedmap

KEY = "sk-a-secret-0123456789"
ASKED = {"question": QUESTION, "passage": DOCUMENTS, "output": ANSWER}
SHORT = {"question": QUESTION, "passage": "Ada built it. It is red.", "output": "Ada did."}
AS_OUTPUT = {"output": "output"}
FOREIGN = "Zoë did 🙂 東京"  # each of these characters takes several tokens
TOOL = {"type": "function", "function": {"name": "find", "description": "Find an order.", "parameters": {}}}
LOG = [
    {"role": "user", "content": "I am Ada. Refund it."},
    {"role": "assistant", "content": "", "tool_calls": [{"function": {"name": "find", "arguments": {"who": "Ada"}}}]},
    {"role": "tool", "content": '{"id": "A7", "items": 3}'},
]
REFUND = {"id": "c1", "type": "function", "function": {"name": "refund", "arguments": '{"id": "A7"}'}}


@cache
def local(template=TEMPLATE):
    return heedmap.wrap(*tiny_chat(template=template, max_position_embeddings=1024))


@cache
def small():
    """Other weights than the served ones."""
    return heedmap.wrap(*tiny_chat(hidden_size=24, max_position_embeddings=1024), name="small")


def serving(dialect="ids", template=TEMPLATE):
    return StandIn(local(template).network, local(template).tokenizer, dialect)


def connected(server, **settings):
    model = heedmap.connect(server.url, **{"tokenizer": server.tokenizer, **settings})
    server.requests.clear()
    return model


def stock_score(passage, answer=ANSWER):
    content = "Context: {}\n\nQuestion: {}".format("\n\n".join(passage), QUESTION)
    return token_scores(local(), [{"role": "user", "content": content}], answer).sum()


def failing(status, data=None, **headers):
    return lambda handler: handler.send(status, data or {"error": {"message": "No."}}, **headers)


@pytest.fixture(autouse=True)
def no_waits_and_a_key(monkeypatch):
    monkeypatch.setattr(connection, "RETRY", connection.RETRY.new(backoff_factor=0, retry_after_max=0.01))
    monkeypatch.setenv("HEEDMAP_API_KEY", KEY)


@pytest.fixture
def server():
    with serving() as server:
        yield server


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return saved_chat(tmp_path_factory.mktemp("tokenizer"))


# Scores


@pytest.mark.parametrize(("dialect", "start"), [("ids", []), ("echo", []), ("text", []), ("text", [0])])
@pytest.mark.parametrize("answer", [ANSWER, FOREIGN])
def test_values_are_those_of_the_stock_network(dialect, start, answer):
    with serving(dialect) as server:
        server.start = start
        asked = {"question": QUESTION, "passage": ["Ada built it.", "Dogs bark."], "output": answer}
        result = connected(server).explain(**asked, span=[0, len(answer)])

    whole = stock_score(asked["passage"], answer)
    falls = [whole - stock_score([other], answer) for other in ("Dogs bark.", "Ada built it.")]
    assert result.targets[0].score == pytest.approx(whole, abs=1e-3)
    assert result.values[:, 0] == pytest.approx(falls, abs=1e-3)
    assert result.settings["server"] == {"address": server.url, "model": "big", "screen": None, "scored_by": "server"}


@pytest.mark.parametrize(
    "asked",
    [
        {"messages": [*LOG, {"role": "assistant", "tool_calls": [REFUND]}], "tools": [TOOL]},
        {"messages": LOG, "output": "<think>It is A7.</think>It is A7. Done."},
        {**SHORT, "against": "Bo did."},
        {**SHORT, "passage": "Ada built it. <|end|> Stop."},
    ],
)
def test_all_that_a_local_model_explains_is_the_same_through_a_server(asked):
    with serving(template=AGENT_TEMPLATE) as server:
        served = connected(server).explain(**asked, method="occlusion")
        screened = connected(server, screen=small()).explain(**asked)
    own = local(AGENT_TEMPLATE).explain(**asked, method="occlusion")

    assert served.values == pytest.approx(own.values, abs=2e-3)
    assert screened.values[screened.measured] == pytest.approx(own.values[screened.measured], abs=2e-3)
    for ours, theirs in zip(served.context["sentences"], own.context["sentences"], strict=True):
        assert ours["roles"] == pytest.approx(theirs["roles"], abs=2e-3)
        assert [word["reliance"] for word in ours["words"]] == pytest.approx(
            [word["reliance"] for word in theirs["words"]], abs=2e-3
        )


def test_the_server_writes_the_answer_and_answers_what_if(server):
    model, asked = connected(server), {"question": QUESTION, "passage": DOCUMENTS[0], "max_tokens": 6}
    assert model.predict(**asked).output == local().predict(**asked).output
    ours, own = (one.study(**asked, output=ANSWER).without_units([1]).outcome for one in (model, local()))
    assert ours.text == own.text


def test_a_screen_leaves_the_server_twelve_prompts_and_every_value_is_the_servers(server):
    passage = [f"Room {number} is {'open' if number % 3 else 'shut'}." for number in range(20)]
    asked = {"question": QUESTION, "passage": passage, "output": "Ada did."}
    result = connected(server, screen=small()).explain(**asked)

    assert len(server.scored) <= 12
    measured = result.measured[:, 0].nonzero()[0]
    falls = [stock_score(passage, "Ada did.") - stock_score(np.delete(passage, at), "Ada did.") for at in measured]
    assert 0 < len(measured) <= 10
    assert result.values[measured, 0] == pytest.approx(falls, abs=1e-3)
    assert "measured by big on its server. The screen, small, only chose" in str(result)
    assert "The screen, small, only chose" in report_of(heedmap.Explanation.from_dict(result.to_dict())).text
    assert connected(server, screen=small()).explain(**asked, budget=100).measured.all()


def test_a_server_that_cuts_the_answer_into_other_tokens_gives_each_sentence_its_own_values():
    def join_pairs(choice):
        if echo := choice.get("logprobs"):
            at = echo["tokens"].index(" I") if " I" in echo["tokens"] else 0
            for name, values in echo.items() if at else ():
                echo[name] = [*values[:at], values[at] + values[at + 1], *values[at + 2 :]]

    with serving("text") as server:
        model, server.edit = connected(server), join_pairs
        result = model.explain(question=QUESTION, passage="Ada built it.", output=ANSWER, check=False)
    own = local().explain(question=QUESTION, passage="Ada built it.", output=ANSWER, check=False)
    assert [target.score for target in result.targets] == pytest.approx([one.score for one in own.targets], abs=1e-3)


def test_a_servers_noise_is_not_evidence(server):
    chance = random.Random(0)
    server.log_probabilities = lambda ids: [-1 + chance.gauss(0, 0.2) for _ in ids[1:]]  # no text matters to it
    result = connected(server).explain(**ASKED)
    assert not result.values.any() and result.verdict == "inconclusive"
    assert any("vary from one call to the next" in warning for warning in result.warnings)


def test_other_characters_are_not_taken_for_noise_though_their_tokens_come_back_empty():
    asked = {"question": QUESTION, "passage": ["東京大阪", "札幌福岡", "那覇仙台"], "output": "Ada did."}
    with serving("text") as server:
        result = connected(server).explain(**asked, method="occlusion")
    assert result.values == pytest.approx(local().explain(**asked, method="occlusion").values, abs=1e-3)
    assert "rounding" not in result.settings


def test_a_special_token_in_a_document_is_not_sent_as_text():
    with serving("text") as server, pytest.raises(heedmap.InputError, match=r"holds “<\|end\|>”"):
        connected(server).explain(**{**SHORT, "passage": "Ada built it. <|end|> Stop."})
    assert not server.requests


def _set(place, value):
    def edit(choice):
        if "prompt_logprobs" in choice:
            next(iter(choice["prompt_logprobs"][place].values()))["logprob"] = value
        else:
            choice["logprobs"]["token_logprobs"][place] = value

    return edit


def _lists(change, names=("tokens", "token_logprobs")):
    def edit(choice):
        holder = choice.get("logprobs", choice)
        for name in holder.keys() & {"prompt_logprobs", *names}:
            holder[name] = change(holder[name])

    return edit


LATE = _lists(lambda values: [None, *values[:-1]], ["token_logprobs"])
EARLY = _lists(lambda values: [None, *values[2:], values[-1]], ["token_logprobs"])


@pytest.mark.parametrize("dialect", ["ids", "echo", "text"])
@pytest.mark.parametrize(
    "edit",
    [
        *(_set(-3, value) for value in (None, float("nan"), float("-inf"), -9999.0, 2.5)),
        _lists(lambda values: values[:-3]),
        _lists(lambda values: values[-1:]),
        _lists(lambda values: [*values[:-4], *values[-3:]]),
        _lists(lambda values: values[:1] + values[20:]),
        _lists(lambda values: values[:-1], ["token_logprobs"]),
        _lists(lambda values: None),
    ],
)
def test_a_reply_that_lacks_a_tokens_value_is_an_error(dialect, edit):
    with serving(dialect) as server:
        model, server.edit = connected(server), edit
        with pytest.raises(heedmap.InputError, match="lacks the log-probabilities"):
            model.explain(**SHORT)


@pytest.mark.parametrize("edit", [EARLY, LATE])
def test_values_that_slip_by_one_place_after_the_trial_are_an_error(edit):
    with serving("text") as server, pytest.raises(ServerError, match="quite otherwise"):
        model, server.edit = connected(server), edit
        model.explain(**SHORT)


@pytest.mark.parametrize(("dialect", "edit"), [("none", None), ("text", EARLY), ("text", LATE)])
def test_the_trial_finds_a_server_that_cannot_score_and_says_what_to_give(dialect, edit):
    with serving(dialect) as server, pytest.raises(heedmap.InputError, match="local chat model as screen"):
        server.edit = edit
        connected(server)


def test_another_models_tokenizer_is_refused(server):
    other = chat_tokenizer(TEMPLATE.replace("<|end|>", "<|eot|>"))
    other.add_special_tokens({"additional_special_tokens": ["<|eot|>"]})
    server.dialect = "text"
    with pytest.raises(heedmap.InputError, match=r"reads <\|eot\|> as plain text"):
        connected(server, tokenizer=other, screen=small())


# A server that only answers

WARRANTY = {"question": "How long is the warranty?", "passage": ["The warranty lasts 37 months.", "Dogs bark."]}


def answering(server, chat, screen):
    server.dialect, server.chat = "none", chat
    return connected(server, tokenizer=None, screen=screen)


@pytest.mark.parametrize(
    ("with_source", "without", "verdict", "told"),
    [
        (["It lasts 37 months.", "You are covered for 37 months."], "It lasts 12 months.", "pass", "in none of 2"),
        (["It lasts 37 months."], "Coverage runs for 37 months!", "inconclusive", "says much the same"),
        (["It lasts 37 months."], "", "inconclusive", "empty or cut off"),
        (["It lasts 37 months.", "Ask the shop."], "Ask the shop.", "inconclusive", "only 1 of its 2"),
    ],
)
def test_the_real_model_answers_again_without_the_screens_evidence(
    server, hub_model, with_source, without, verdict, told
):
    screen, said = hub_model("HuggingFaceTB/SmolLM2-135M-Instruct"), iter(with_source * 3)
    model = answering(server, lambda body: next(said) if "37" in body["messages"][-1]["content"] else without, screen)
    result = model.explain(**WARRANTY)

    assert result.prediction["output"] == with_source[0] and not result.prediction["forced"]
    assert [unit.label for unit in result.evidence] == WARRANTY["passage"][:1]
    assert result.verdict == verdict and told in result.summary and " on big " in result.summary
    assert result.settings["server"]["scored_by"] == "screen"
    assert f"measured by the screen, {screen.name}" in str(result)
    assert [path for path, _ in server.requests] == ["/v1/chat/completions"] * 5
    assert heedmap.Explanation.from_dict(json.loads(json.dumps(result.to_dict()))).summary == result.summary


def test_an_answer_that_keeps_the_words_and_denies_the_claim_confirms_nothing(server, hub_model):
    def chat(body):
        return "The warranty does not last 37 months." if "37" in body["messages"][-1]["content"] else "Ask the shop."

    model = answering(server, chat, hub_model("HuggingFaceTB/SmolLM2-135M-Instruct"))
    result = model.explain(**WARRANTY, output="The warranty lasts 37 months.", support=DEFAULT_MODEL)
    assert result.verdict == "inconclusive" and "only 0 of its 2" in result.summary


def test_it_is_sent_the_real_messages_and_tools_and_its_call_is_explained(server):
    model = answering(server, lambda body: {"content": None, "tool_calls": [REFUND]}, small())
    study = model.study(messages=LOG, tools=[TOOL])
    result = study.explain()

    sent = server.requests[0][1]
    (call,) = sent["messages"][1]["tool_calls"]
    assert sent["tools"] == [TOOL] and call["function"] == {"name": "find", "arguments": '{"who": "Ada"}'}
    assert sent["messages"][2] == {**LOG[2], "tool_call_id": call["id"]}
    assert [target.label for target in result.targets] == ["refund", "A7"]
    assert "Find an order." in [unit.label for unit in result.units]  # though the screen's template has no tools
    assert result.verdict != "pass"  # it makes that call whatever it is told

    study.without_units([at for at, unit in enumerate(result.units) if unit.label.startswith("find(")])
    assert [message["role"] for message in server.requests[-1][1]["messages"]] == ["user", "assistant", "user"]


def test_a_model_that_takes_no_temperature_is_asked_in_the_other_way(server):
    reply = server.reply
    server.reply = lambda path, body: (
        (400, {"error": {"message": "No."}}) if "max_tokens" in body else reply(path, body)
    )
    assert answering(server, lambda body: "Ada did.", small()).predict(**WARRANTY).output == "Ada did."


# Requests


def _drop(handler):
    handler.close_connection = True


def _break_off(handler):
    handler.send(200, b'{"choices": ', Content_Length=999)
    handler.close_connection = True


@pytest.mark.parametrize(
    "fault", [failing(429, Retry_After=86400), failing(503, Retry_After="soon"), _drop, _break_off]
)
def test_a_passing_fault_is_tried_again_but_not_for_ever(server, fault):
    model = connected(server, concurrency=1)
    server.faults += [fault] * 3
    assert model.explain(**SHORT).targets[0].score == pytest.approx(
        stock_score([SHORT["passage"]], "Ada did."), abs=1e-3
    )

    server.requests.clear()
    server.faults += [fault] * 99
    with pytest.raises(ServerError):
        model.explain(**SHORT)
    assert len(server.requests) == 4


@pytest.mark.parametrize(
    ("fault", "told"),
    [
        (failing(401, {"error": {"message": f"Bad key {KEY[:9]}***"}}), "refused the key"),
        (failing(404), "not found"),
        (failing(400, {"error": {"message": f"Bad header: Bearer {KEY}"}}), r"Bearer \[key\]"),
        (failing(400, {"message": "This model's maximum context length is 8 tokens."}), "too long"),
        (failing(200, b"<html>Sign in</html>"), "a web page"),
        (failing(200, b'{"choices": ['), "not whole JSON"),
        (failing(200, {"choices": KEY}), "does not have choices"),
        (failing(200, b" " * 2**17), "a reply of over"),
    ],
)
def test_a_lasting_fault_is_named_at_once_and_never_with_the_key(server, monkeypatch, fault, told):
    model = connected(server, concurrency=1)
    monkeypatch.setattr(connection, "LARGEST_REPLY", 2**16)
    server.faults.append(fault)
    with pytest.raises(heedmap.InputError, match=told) as raised:
        model.predict(**WARRANTY)
    assert len(server.requests) == 1 and KEY[:9] not in str(raised.value) and raised.value.__cause__ is None


def test_a_key_is_hidden_where_a_server_escapes_it(server, monkeypatch):
    model = connected(server)
    monkeypatch.setenv("HEEDMAP_API_KEY", "sk-a/b+c")
    server.faults.append(failing(400, {"error": {"message": "Bearer%20sk-a%2Fb%2Bc"}}))
    with pytest.raises(heedmap.InputError, match=r"Bearer%20\[key\]"):
        model.predict(**WARRANTY)


def test_a_redirect_is_not_followed(server):
    with serving() as other, pytest.raises(ServerError, match="redirects"):
        server.faults.append(failing(307, Location=f"{other.url}/models"))
        connected(server)
    assert not other.requests


def test_a_silent_server_times_out_and_a_wait_can_be_cancelled(server):
    class CancelledError(Exception):
        pass

    def cancel(*_):
        raise CancelledError

    hasty, patient, ended = connected(server), connected(server), threading.Event()
    hasty.connection.timeout = 0.05
    server.faults += [lambda handler: ended.wait(60)] * 2
    with pytest.raises(ServerError, match=r"no reply within 0.05 seconds"):
        hasty.predict(**WARRANTY)
    with progress.listening(cancel), pytest.raises(CancelledError):
        patient.predict(**WARRANTY)
    ended.set()


def test_requests_run_together_up_to_the_limit_and_hold_no_lock_on_the_screen(server):
    model, pair, free = connected(server, concurrency=2, screen=small()), threading.Barrier(2, timeout=20), []
    under_way, most = [], []

    def together(handler):
        under_way.append(handler)
        most.append(len(under_way))
        if pair.wait():
            free.append(small().predict(**WARRANTY, max_tokens=1))  # another visitor, while the server is waited for
        reply = handler.server.reply(handler.path, handler.body)
        under_way.pop()
        handler.send(*reply)

    server.faults += [together] * 6
    model.explain(**ASKED)
    assert max(most) == 2 and len(free) == 3


def test_only_heedmaps_own_key_is_sent(server, monkeypatch):
    connected(server)
    assert set(server.keys) == {f"Bearer {KEY}"}
    monkeypatch.delenv("HEEDMAP_API_KEY")
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    server.keys.clear()
    connected(server)
    assert set(server.keys) == {None}


@pytest.mark.parametrize("form", ["http://ada:{key}@127.0.0.1:{port}/v1", "http://127.0.0.1:{port}/v1?key={key}"])
def test_an_address_with_credentials_is_refused(server, form):
    with pytest.raises(heedmap.InputError, match="no credentials") as raised:
        heedmap.connect(form.format(key=KEY, port=server.server_port))
    assert KEY not in str(raised.value) and not server.requests


def test_the_model_is_one_that_the_server_lists(server):
    for url in (server.url.removesuffix("/v1"), f"{server.url}/", f"{server.url}/chat/completions"):
        assert heedmap.connect(url, tokenizer=server.tokenizer).address == server.url
    with pytest.raises(heedmap.InputError, match=r"no model 'bog'. It lists “big”"):
        connected(server, model="bog")
    server.names.append("bigger")
    with pytest.raises(heedmap.Question) as raised:
        connected(server)
    assert list(raised.value.choices) == ["big", "bigger"]


# Commands and batches


def test_plain_text_never_names_a_server(server, folder, tmp_path):
    for call in (heedmap.load, lambda source: heedmap.batch(source, [SHORT], tmp_path)):
        with pytest.raises(heedmap.InputError, match=r"named only to heedmap.connect"):
            call(f"{server.url},tokenizer={folder}")
    assert not server.requests


def test_commands_take_a_server(server, folder, tmp_path, capsys):
    source, rows = f"{server.url},model=big,tokenizer={folder},screen={folder}", tmp_path / "rows.jsonl"
    rows.write_text(json.dumps(SHORT))
    flags = [part for name, value in SHORT.items() for part in (f"--{name}", value)]
    run_heedmap(["explain", "--model", source, *flags])
    assert "measured by big on its server" in capsys.readouterr().out
    run_heedmap(["evaluate", source, "--data", str(rows), "--column", "output=output"])
    assert json.loads(capsys.readouterr().out)["questions"] == 1
    run_heedmap(
        ["batch", "--model", f"mine={source}", str(rows), "--column", "output=output", "--out", str(tmp_path / "run")]
    )
    assert Batch.open(tmp_path / "run").manifest["model"] == "mine"


@pytest.mark.parametrize("fault", [failing(401), failing(503)])
def test_a_batch_stops_with_its_server_and_goes_on_when_it_is_back(server, folder, tmp_path, fault):
    rows = [{**SHORT, "passage": f"Ada built {number}."} for number in range(9)]
    rows[1]["passage"] = "Ada built it. " * 99
    model = connected(server, tokenizer=str(folder))

    def fail_at_the_last(stage, done, total):
        server.faults += [fault] * 99 * (done == 8 and not server.faults)

    with progress.listening(fail_at_the_last), pytest.raises(ServerError):
        heedmap.batch(model, rows, tmp_path, columns=AS_OUTPUT)
    server.faults.clear()
    batch = heedmap.batch(connected(server, tokenizer=str(folder)), rows, tmp_path, columns=AS_OUTPUT)

    errors = batch.results()["error"]
    assert batch.reused == 8 and errors.count() == 1 and "too long" in errors[1]
    stored = [file.read_bytes() for file in tmp_path.rglob("*") if file.is_file()]
    assert not any(KEY.encode() in data for data in [*stored, pickle.dumps(model.source), repr(vars(model)).encode()])

    server.network = small().network  # other weights under the same name
    with pytest.raises(heedmap.InputError, match="as it was before"):
        heedmap.batch(connected(server, tokenizer=str(folder)), rows, tmp_path, columns=AS_OUTPUT)


def test_a_row_on_which_a_working_server_fails_gets_the_error(server, folder, tmp_path):
    def fail_on_long_prompts(handler):
        failing(500)(handler) if len(handler.body["prompt"]) > 150 else handler.answer()

    model = connected(server, tokenizer=str(folder))
    server.faults += [fail_on_long_prompts] * 999
    rows = [{**SHORT, "passage": "Ada built it. " * count} for count in (1, 20, 2)]
    errors = heedmap.batch(model, rows, tmp_path, columns=AS_OUTPUT).results()["error"]
    assert errors.count() == 1 and "HTTP 500" in errors[1]


def test_workers_connect_by_themselves(server, folder, tmp_path):
    batch = heedmap.batch(connected(server, tokenizer=folder), [SHORT], tmp_path, columns=AS_OUTPUT, workers=2)
    assert batch.results()["score"][0] == pytest.approx(stock_score([SHORT["passage"]], "Ada did."), abs=1e-3)
    assert set(server.keys) == {f"Bearer {KEY}"}


# llama-cpp-python's own server


@pytest.fixture(scope="module")
def llama(tmp_path_factory):
    if not PYTHON.exists():
        missing("needs llama-cpp-python[server]: set HEEDMAP_LLAMA_PYTHON to an interpreter that has it")
    folder, (network, tokenizer) = tmp_path_factory.mktemp("llama"), tiny_chat()
    files = {
        name: write_gguf(folder / name, network, tokenizer, adds_start=name == "adds") for name in ("plain", "adds")
    }
    with llama_server(folder, files, type_k=0, type_v=0) as url:  # keys and values in float32
        yield url


@pytest.mark.parametrize(("name", "answer"), [("plain", ANSWER), ("plain", FOREIGN), ("adds", ANSWER)])
def test_llama_cpp_python_gives_the_stock_networks_values(llama, name, answer):
    model = heedmap.connect(llama, name, local().tokenizer, small())
    asked = {"question": QUESTION, "passage": DOCUMENTS, "output": answer}
    result, own = model.explain(**asked), local().explain(**asked, method="occlusion")

    assert result.settings["server"]["scored_by"] == "server" and result.measured.sum() >= 6
    assert [target.score for target in result.targets] == pytest.approx([one.score for one in own.targets], abs=0.02)
    assert result.values[result.measured] == pytest.approx(own.values[result.measured], abs=0.02)


def test_llama_cpp_python_is_misaligned_where_a_prompt_has_no_start_token(llama):
    tokenizer = chat_tokenizer("Hello.\n" + TEMPLATE)
    with pytest.raises(heedmap.InputError, match="misaligned"):
        heedmap.connect(llama, "plain", tokenizer)
    result = heedmap.connect(llama, "plain", tokenizer, small()).explain(**SHORT, max_tokens=8)
    assert result.settings["server"]["scored_by"] == "screen" and "misaligned" in result.context["credit"]


def test_llama_cpp_pythons_refusals_are_named(llama):
    with pytest.raises(heedmap.InputError, match="no model 'other'"):  # it would answer with its first
        heedmap.connect(llama, "other", local().tokenizer)
    with pytest.raises(heedmap.InputError, match="too long for the server's context"):
        heedmap.connect(llama, "plain", local().tokenizer).explain(**{**SHORT, "passage": "Ada built it. " * 99})
