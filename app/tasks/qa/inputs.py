"""The question and the passage: an example, pasted text, a document or a SQuAD file."""

import json
from typing import Any

import streamlit as st

from heedmap.app.figures.blocks import Note
from heedmap.app.workbench.blocks import draw
from heedmap.app.workbench.choices import ExampleBoxes
from heedmap.app.workbench.inputs import KEPT, note_on_input, short_key, upload
from heedmap.app.workbench.jobs import background
from heedmap.app.workbench.reading import encoding_picker
from heedmap.models.data.documents import SUFFIXES, Document, read_document
from heedmap.models.data.files.places import ASSETS
from heedmap.models.data.files.source import PACKED_SUFFIXES, Upload, suffix_of
from heedmap.models.data.squad import Example, read_squad

EXAMPLES: dict[str, dict[str, str]] = json.loads((ASSETS / "examples" / "qa.json").read_bytes())
LONGEST_EDITED = 20_000  # characters; a longer document would make the text box slow
MOST_LISTED = 1_000  # questions in one list
PASSAGE_HEIGHT = 150


def question_and_passage(texts: Any, examples: Any, files: Any) -> dict[str, str] | None:
    """Draws in the three places. None while a file is being read, or if it cannot be."""
    with files:
        kinds = [*SUFFIXES, ".json", *PACKED_SUFFIXES]
        file = upload(
            "Or read the passage from a file", "qa.passage", kinds, "Text, Markdown, HTML, PDF, Word or SQuAD JSON."
        )
    with examples:
        boxes = ExampleBoxes.pick(
            "Example", EXAMPLES, "qa_example", replaces="chat_example", linked=True, disabled=file is not None
        )
    with texts:
        if file is None:
            return _editors(boxes)
        encoding = encoding_picker(file, "qa.passage")
        found = background(("qa.file", file, encoding), lambda: read_passage_file(file, encoding), "Reading the file")
        if isinstance(found, Document):
            note_on_input(found.notes)
            start = {"question": _typed_question(boxes), "passage": found.text}
            return _editors(ExampleBoxes(f"qa.document.{short_key(found.text)}", start))
        return from_squad(found) if found else None


def _typed_question(boxes: ExampleBoxes) -> str:
    """One that was typed before the document was added is meant for it. An example's is not."""
    question = boxes.own["question"] if boxes.own and boxes.example is None else ""
    return "" if any(question == example["question"] for example in EXAMPLES.values()) else question


def read_passage_file(file: Upload, encoding: str | None) -> Document | dict[str, list[Example]]:
    if suffix_of(file) != ".json":
        return read_document(file, encoding)
    articles: dict[str, list[Example]] = {}
    for example in read_squad(file, encoding):
        articles.setdefault(example.title.replace("_", " "), []).append(example)
    return {
        title if len(some) <= MOST_LISTED else f"{title}, from question {first + 1:,}": some[
            first : first + MOST_LISTED
        ]
        for title, some in articles.items()
        for first in range(0, len(some), MOST_LISTED)
    }


def from_squad(articles: dict[str, list[Example]]) -> dict[str, str]:
    left, right = st.columns([1, 2])
    title = left.selectbox("Article", list(articles), key=f"qa.article.{short_key(list(articles))}", **KEPT)
    listed = {f"{number}. {example.question}": example for number, example in enumerate(articles[title], 1)}
    offered = {label: {"question": example.question, "passage": example.passage} for label, example in listed.items()}
    with right:
        boxes = ExampleBoxes.pick("Question in the file", offered, f"qa.listed.{short_key(offered)}", linked=False)
    inputs = _editors(boxes)
    if (example := listed.get(boxes.example or "")) and (example.answers or example.impossible):
        answers = " or ".join(f"“{text}”" for text in dict.fromkeys(answer.text for answer in example.answers))
        draw(Note(f"The file's answer: {answers or 'there is none'}."))
    return inputs


def _editors(boxes: ExampleBoxes) -> dict[str, str]:
    question, passage = st.text_input("Question", **boxes.box("question")), boxes.start["passage"]
    if len(passage) <= LONGEST_EDITED:
        passage = st.text_area("Passage", height=PASSAGE_HEIGHT, **boxes.box("passage"))
    else:
        draw(Note(f"The passage has {len(passage):,} characters, and begins: {passage[:500]}…"))
    return {"question": question, "passage": passage}
