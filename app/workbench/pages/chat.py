"""Explain a chat model's answer: to a question about documents, or at any turn of a conversation."""

import json
import re
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from heedmap.app.figures.blocks import Note
from heedmap.app.figures.theme import one_line
from heedmap.app.workbench.analysis import Layout
from heedmap.app.workbench.form import ExampleBoxes, control
from heedmap.app.workbench.jobs import background
from heedmap.app.workbench.models import chosen_task, model_picker, picker_key
from heedmap.app.workbench.pages.qa import FILE_SUFFIXES, FORMATS, MOST_LISTED, PASSAGE_HEIGHT, from_squad
from heedmap.app.workbench.questions import answers_about, errors_shown, show_answers
from heedmap.app.workbench.reading import read_text_file
from heedmap.app.workbench.sections import show_opened_result, workbench
from heedmap.app.workbench.server import is_shared
from heedmap.app.workbench.widgets import KEPT, LINKED, draw, identity, pick, remembered, short_key, upload, uploads
from heedmap.attribution.arguments import Argument
from heedmap.attribution.errors import InputError
from heedmap.models.core.sources import downloads_allowed
from heedmap.models.data.conversations import Request, conversations_in, read_log, read_request
from heedmap.models.data.files.source import ASSETS, PACKED_SUFFIXES, Upload, parse_json, suffix_of
from heedmap.models.tasks.chat.reasoning import apart
from heedmap.models.tasks.chat.schema import ChatInputs, question_of

CHAT = ChatInputs.declared()
EXAMPLES: dict[str, dict[str, Any]] = json.loads((ASSETS / "examples" / "chat.json").read_bytes())
QUESTIONS = {
    name: {"question": example["question"], "passage": "\n---\n".join(example["passage"])}
    for name, example in EXAMPLES.items()
    if "question" in example
}
GIVEN_ANSWERS = {example["question"]: example["output"] for example in EXAMPLES.values() if "output" in example}
CONVERSATIONS = {
    name: {"messages": "[{}]".format(",\n ".join(map(json.dumps, example["messages"])))}
    for name, example in EXAMPLES.items()
    if "messages" in example
}
INPUTS = {"documents": "Documents", "conversation": "Conversation"}
LOG_SUFFIXES = [".json", ".jsonl", ".txt", ".csv", ".tsv", ".xlsx", ".parquet", *PACKED_SUFFIXES]
LOG_FORMATS = "JSON, JSON Lines or a table, of OpenAI's messages, whole requests or ShareGPT records."
SUPPORT_SIZES = {"MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli": "378 MB"}
LONGEST_LISTED = 70  # characters of a message in a picker


def main() -> None:
    show_opened_result()
    with st.container(border=True):
        left, right = st.columns([4, 3])
        kinds, examples = left.columns([2, 3])
        with kinds:
            kind = pick("Input", list(INPUTS), "chat_input", INPUTS.__getitem__, **LINKED)
        with right:
            model = model_picker("chat")
        inputs = (_documents_form if kind == "documents" else _conversation_form)(left, examples, right)
    if not chosen_task(picker_key("chat")):
        draw(Note("Choose a model. One with a size after its name is downloaded the first time.", "remark"))
    if not (model and inputs):
        return
    if kind == "documents" and not inputs["question"].strip():
        draw(Note("Type a question about the documents, and press Enter.", "remark"))
        return
    answers = answers_about(model.token, identity(inputs.get("messages", inputs)))  # they hold for each of its turns
    show_answers(answers)
    workbench(model, inputs | answers.arguments | _support(), Layout(expert=_expert_settings(kind)), answers=answers)


def _expert_settings(kind: str) -> dict[str, Argument | None]:
    foreign = "messages" if kind == "documents" else "documents"
    units = {name: title for name, title in CHAT["units"].choices.items() if name != foreign}
    # No model can be named here, since a link or a shared server's visitor could then have any one loaded.
    support = replace(
        CHAT["support"],
        help="Whether an entailment model checks each sentence against the sources.",
        label="Check the sentences",
        placeholder="Yes",
        choices={"none": "No"},
        expert=True,
    )
    settings: dict[str, Argument | None] = {"units": replace(CHAT["units"], choices=units), "support": support}
    return settings if kind == "documents" else settings | {"system": None}


def _support() -> dict[str, str]:
    """The check is left out until its model is on this machine, so that citations never wait for that download."""
    from heedmap.models.backbones.hugging_face.download import local_folder
    from heedmap.models.tasks.chat.support import support_model

    if (name := support_model(None)) is None or is_shared():
        return {}
    with suppress(InputError), downloads_allowed(False):
        local_folder(name)
        return {}
    if st.session_state.get("chat.downloads_support"):
        doing = "Getting the model that checks the sentences"
        return {} if background(("support", name), partial(local_folder, name), doing) else {"support": "none"}
    size = f" ({SUPPORT_SIZES[name]})" if name in SUPPORT_SIZES else ""
    with st.container(horizontal=True, vertical_alignment="center"):
        draw(Note(f"Checking whether the sources say each sentence takes a second download, {name}{size}.", "remark"))
        st.button("Download it", on_click=st.session_state.update, args=({"chat.downloads_support": True},))
    return {"support": "none"}


def _further_inputs(scope: str, given: str | None) -> dict[str, Any]:
    """The answer to explain, whose box opens on `given` unless that is None, another, and what the template takes."""
    answers = [
        *([] if given is None else [replace(CHAT["output"], example=given)]),
        replace(CHAT["against"], text=True),
    ]
    inputs: dict[str, Any] = {}
    for place, answer in zip(st.columns([2, 1][: len(answers)]), answers, strict=True):
        with place:
            inputs |= control(answer, f"chat.{scope}", height=98 if given else 68)
    tools = replace(CHAT["tools"], label="Tools", placeholder="Those in the log, if any", text=True)
    template = replace(CHAT["template"], label="Template settings", placeholder='{"enable_thinking": false}')
    with st.expander("Tools and template settings"):
        typed = control(tools, "chat") | control(template, "chat")
    with errors_shown():
        return inputs | {name: parse_json(text, f"The {name} box") for name, text in typed.items() if text.strip()}


def _documents_form(texts: DeltaGenerator, examples: DeltaGenerator, more: DeltaGenerator) -> dict[str, Any] | None:
    with more:
        files = uploads("Or read the documents from files", "chat.files", FILE_SUFFIXES, FORMATS)
    with examples:
        boxes = ExampleBoxes.pick("Example", QUESTIONS, "chat_example", linked=True, disabled=bool(files))
    with texts:
        inputs = _from_files(files) if files else _question_and_documents(boxes)
    if inputs is None:
        return None
    given = "" if files else GIVEN_ANSWERS.get(inputs["question"], "")
    with more:  # an answer belongs to one question, so its box starts afresh with the next
        return inputs | _further_inputs(short_key((inputs["question"], given)), given)


def _from_files(files: list[Upload]) -> dict[str, Any] | None:
    if any(suffix_of(file) == ".json" for file in files):
        if len(files) == 1:
            return from_squad(files[0])
        draw(Note("A SQuAD file brings its own passages. Upload it alone, or upload only documents.", "error"))
        return None
    question = st.text_input(CHAT["question"].label, key="chat.question", **KEPT)
    draw(Note(f"The model reads, in this order: {', '.join(file.name for file in files)}."))
    return {"question": question, "passage": files}


def _question_and_documents(boxes: ExampleBoxes) -> dict[str, Any]:
    question, passage = boxes.box(CHAT["question"]), CHAT["passage"]
    typed = boxes.box(replace(passage, label=f"{passage.label}, divided by lines of ---"), PASSAGE_HEIGHT)
    documents = [text.strip() for text in re.split(r"(?m)^[ \t]*-{3,}[ \t]*$", typed) if text.strip()]
    return {"question": question, "passage": documents}


def _conversation_form(texts: DeltaGenerator, examples: DeltaGenerator, more: DeltaGenerator) -> dict[str, Any] | None:
    with more:
        file = upload("Or read it from a log", "chat.log", LOG_SUFFIXES, LOG_FORMATS)
    with examples:
        boxes = ExampleBoxes.pick("Example", CONVERSATIONS, "chat_conversation", linked=True, disabled=bool(file))
    with texts, errors_shown(stop=False):
        if file:
            logs = read_text_file(file, lambda one, encoding: conversations_in(read_log(one, encoding)), "chat.log")
        elif (typed := boxes.box(replace(CHAT["messages"], label="Conversation, as JSON"), PASSAGE_HEIGHT)).strip():
            logs = conversations_in(typed, "The conversation")
        else:
            draw(Note(f"Paste a conversation, or upload a log. {LOG_FORMATS}", "remark"))
            return None
        if not logs:
            return None
        log = _one_of(logs, short_key(hash(file or typed)))
        request = read_request(log)
        inputs = _chosen_turn(log, request)
        with more:
            scope = short_key((request.messages, inputs.get("turn")))
            return inputs | _further_inputs(scope, None if "turn" in inputs else "")
    return None


def _one_of(logs: Sequence[Any], scope: str) -> Any:
    label, key = f"Which of the {len(logs):,} conversations", f"chat.row.{scope}"
    if len(logs) > MOST_LISTED:
        return logs[st.number_input(label, 1, len(logs), key=key, **KEPT) - 1]
    if len(logs) == 1:
        return logs[0]

    def name(at: int) -> str:
        with suppress(InputError):  # it is reported when it is picked
            first = [one for one in read_request(logs[at]).messages if one["role"] == "user"][:1]
            return f"{at + 1}. {one_line(question_of({'messages': first}), LONGEST_LISTED)}"
        return f"{at + 1}. Cannot be read"

    names = remembered("chat.names", scope, lambda: list(map(name, range(len(logs)))))
    return logs[st.selectbox(label, range(len(logs)), format_func=names.__getitem__, key=key, **KEPT)]


def _chosen_turn(log: Any, request: Request) -> dict[str, Any]:
    """One of the assistant's turns, by default its last, or else the messages that the model is to go on from."""
    said = [message for message in request.messages if message["role"] == "assistant"]
    is_answered = request.messages[-1]["role"] == "assistant"
    turns = {turn: f"{turn}. {_said(message)}" for turn, message in enumerate(said, 1)}
    turns[0] = "The model writes the last turn itself" if is_answered else "The model writes the next turn"
    key = f"chat.turn.{short_key(request.messages)}"
    if turn := st.selectbox("Turn to explain", list(turns), max(len(said) - 1, 0), turns.__getitem__, key, **KEPT):
        return {"messages": log, "turn": turn}
    earlier = {"messages": request.messages[:-1], "tools": request.tools, "chat_template_kwargs": request.template}
    return {"messages": earlier if is_answered else log}


def _said(message: Mapping[str, Any]) -> str:
    calls = [f"Calls {call['function']['name']}." for call in message.get("tool_calls", ())]
    return one_line(" ".join([*calls, apart(message["content"])[1]]), LONGEST_LISTED)


if __name__ == "__main__":
    main()
