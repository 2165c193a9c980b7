"""The question and the passage: an example, pasted text, a document or a SQuAD file."""

import json
from typing import Any

import streamlit as st

from heedmap.app.figures.blocks import Note
from heedmap.app.workbench.blocks import draw
from heedmap.app.workbench.inputs import KEPT, LINKED, short_key, upload
from heedmap.app.workbench.jobs import background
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
            "Or read the passage from a file", "qa.passage", kinds, "Text, Markdown, PDF, Word or SQuAD JSON."
        )
    name = examples.selectbox("Example", list(EXAMPLES), key="qa_example", disabled=file is not None, **LINKED)
    example = EXAMPLES[name]
    with texts:
        if file is None:
            return _editors(example["question"], example["passage"])
        found = background(("qa.file", file), lambda: _read(file), "Reading the file")
        if isinstance(found, Document):
            draw(*(Note(note, "warning") for note in found.notes))
            typed = st.session_state.get(_key("question", example["question"], example["passage"]), "")
            return _editors("", found.text, "" if typed == example["question"] else typed)
        return _from_squad(found) if found else None


def _read(file: Upload) -> Document | dict[str, list[Example]]:
    if suffix_of(file) != ".json":
        return read_document(file)
    articles: dict[str, list[Example]] = {}
    for example in read_squad(file):
        articles.setdefault(example.title.replace("_", " "), []).append(example)
    return {
        title if len(some) <= MOST_LISTED else f"{title}, from question {first + 1:,}": some[
            first : first + MOST_LISTED
        ]
        for title, some in articles.items()
        for first in range(0, len(some), MOST_LISTED)
    }


def _from_squad(articles: dict[str, list[Example]]) -> dict[str, str]:
    left, right = st.columns([1, 2])
    title = left.selectbox("Article", list(articles), key=f"qa.article.{short_key(list(articles))}", **KEPT)
    labels = [f"{at}. {example.question}" for at, example in enumerate(articles[title], 1)]
    label = right.selectbox("Question in the file", labels, key=f"qa.listed.{short_key(labels)}", **KEPT)
    example = articles[title][labels.index(label)]
    inputs = _editors(example.question, example.passage)
    if (example.answers or example.impossible) and inputs == {"question": example.question, "passage": example.passage}:
        answers = " or ".join(f"“{text}”" for text in dict.fromkeys(answer.text for answer in example.answers))
        draw(Note(f"The file's answer: {answers or 'there is none'}."))
    return inputs


def _editors(question: str, passage: str, typed: str = "") -> dict[str, str]:
    """Each starting text has boxes of its own, so edits are still there on coming back to it."""
    keys = [_key(name, question, passage) for name in ("question", "passage")]
    question = st.text_input("Question", question or typed, key=keys[0], **KEPT)
    if len(passage) <= LONGEST_EDITED:
        passage = st.text_area("Passage", passage, height=PASSAGE_HEIGHT, key=keys[1], **KEPT)
    else:
        draw(Note(f"The passage has {len(passage):,} characters, and begins: {passage[:500]}…"))
    return {"question": question, "passage": passage}


def _key(name: str, question: str, passage: str) -> str:
    return f"qa.{name}.{short_key((question, passage))}"
