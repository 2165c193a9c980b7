"""Explain an answer that is a span of a passage. The input is an example, pasted text, a document or a SQuAD file."""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from heedmap.app.figures.blocks import Note
from heedmap.app.views.qa import name_of
from heedmap.app.workbench.form import Alternative, ExampleBoxes, is_editable
from heedmap.app.workbench.models import model_picker
from heedmap.app.workbench.reading import read_text_file
from heedmap.app.workbench.sections import show_opened_result, workbench
from heedmap.app.workbench.widgets import KEPT, draw, note_on_input, short_key, upload
from heedmap.attribution.wording import percent
from heedmap.models.data.documents import SUFFIXES, Document, read_document
from heedmap.models.data.files.source import ASSETS, PACKED_SUFFIXES, Upload, suffix_of
from heedmap.models.data.squad import Example, read_squad
from heedmap.models.tasks.qa.schema import QADisplay, QAInputs

if TYPE_CHECKING:
    from heedmap.models.core.model import Model

QA = QAInputs.declared()
EXAMPLES: dict[str, dict[str, str]] = json.loads((ASSETS / "examples" / "qa.json").read_bytes())
FILE_SUFFIXES = [*SUFFIXES, ".json", *PACKED_SUFFIXES]
FORMATS = "Text, Markdown, HTML, PDF, Word or SQuAD JSON."
MOST_LISTED = 1_000  # questions in one list
PASSAGE_HEIGHT = 150


def main() -> None:
    show_opened_result()
    with st.container(border=True):
        left, right = st.columns([4, 3])
        examples, models = right.columns([5, 8])  # the models' names end in their download sizes
        with models:
            model = model_picker("qa")
        inputs = _form(left, examples, right)
    if not (model and inputs):
        return
    if not inputs["question"].strip():
        draw(Note("Type a question about the passage, and press Enter.", "remark"))
    else:
        _explain(model, inputs, right)


def from_squad(file: Upload) -> dict[str, str] | None:
    if not (articles := read_text_file(file, _read_articles, "qa.squad")):
        return None
    left, right = st.columns([1, 2])
    title = left.selectbox("Article", list(articles), key=f"qa.article.{short_key(list(articles))}", **KEPT)
    listed = {f"{number}. {example.question}": example for number, example in enumerate(articles[title], 1)}
    offered = {label: {"question": example.question, "passage": example.passage} for label, example in listed.items()}
    with right:
        boxes = ExampleBoxes.pick("Question in the file", offered, f"qa.listed.{short_key(offered)}", linked=False)
    inputs = _question_and_passage(boxes)
    if (example := listed.get(boxes.example or "")) and (example.answers or example.impossible):
        answers = " or ".join(f"“{text}”" for text in dict.fromkeys(answer.text for answer in example.answers))
        draw(Note(f"The file's answer: {answers or 'there is none'}."))
    return inputs


def _read_articles(file: Upload, encoding: str | None) -> dict[str, list[Example]]:
    """A SQuAD file's questions by title. An article with too many for one list is divided."""
    articles: dict[str, list[Example]] = {}
    for example in read_squad(file, encoding):
        articles.setdefault(example.title.replace("_", " "), []).append(example)
    lists = {}
    for title, examples in articles.items():
        for first in range(0, len(examples), MOST_LISTED):
            name = title if len(examples) <= MOST_LISTED else f"{title}, from question {first + 1:,}"
            lists[name] = examples[first : first + MOST_LISTED]
    return lists


def _question_and_passage(boxes: ExampleBoxes) -> dict[str, str]:
    question, passage = boxes.box(QA["question"]), boxes.start["passage"]
    if is_editable(passage, "passage"):
        passage = boxes.box(QA["passage"], PASSAGE_HEIGHT)
    return {"question": question, "passage": passage}


def _form(texts: DeltaGenerator, examples: DeltaGenerator, more: DeltaGenerator) -> dict[str, str] | None:
    """Draws in the three places. None while a file is being read, or if it cannot be."""
    with more:
        file = upload("Or read the passage from a file", "qa.passage", FILE_SUFFIXES, FORMATS)
    with examples:
        boxes = ExampleBoxes.pick("Example", EXAMPLES, "qa_example", linked=True, disabled=file is not None)
    with texts:
        if file is None:
            return _question_and_passage(boxes)
        if suffix_of(file) == ".json":
            return from_squad(file)
        document = read_text_file(file, read_document, "qa.passage")
        return _from_document(document, boxes) if document else None


def _from_document(document: Document, boxes: ExampleBoxes) -> dict[str, str]:
    """A question that was typed before the document was added is meant for it. An example's is not."""
    note_on_input(document.notes)
    question = boxes.own["question"] if boxes.own and boxes.example is None else ""
    if any(question == example["question"] for example in EXAMPLES.values()):
        question = ""
    start = {"question": question, "passage": document.text}
    return _question_and_passage(ExampleBoxes(f"qa.document.{short_key(document.text)}", start))


def _explain(model: "Model[Any, Any]", inputs: Mapping[str, str], place: DeltaGenerator) -> None:
    """Another answer is passed as text, so that it still holds when the passage is edited."""
    other = Alternative(QA["answer"], f"qa.{short_key((model.token, inputs))}")
    runners_up = None
    if result := workbench(model, {**inputs, **other.given}):
        answers = QADisplay.of(result).context.runners_up
        runners_up = {f"{name_of(answer)} ({percent(answer.probability)})": answer.answer for answer in answers}
    with place:
        other.show(runners_up)


if __name__ == "__main__":
    main()
