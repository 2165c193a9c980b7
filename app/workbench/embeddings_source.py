"""Where the embeddings page's vectors come from: a model, a file, or training on the user's text."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import streamlit as st

from heedmap.app.figures.blocks import Note
from heedmap.app.workbench.blocks import draw
from heedmap.app.workbench.inputs import KEPT, pick, upload
from heedmap.app.workbench.jobs import background
from heedmap.app.workbench.models import model_picker
from heedmap.app.workbench.server import is_shared
from heedmap.models.data.files.source import read_text
from heedmap.models.data.vectors import read_vectors, vectors_as_text
from heedmap.models.embeddings.model import ModelEmbeddings
from heedmap.models.embeddings.vectors import WordVectors
from heedmap.models.training.skipgram import SkipGramSettings, train_skipgram

if TYPE_CHECKING:
    from heedmap.models.task import Task

MODEL, FILE, TRAIN = "A model", "A GloVe or word2vec file", "Train on my text"
TEXT_TASKS = ("qa", "seq2seq", "classify")


@dataclass(frozen=True, eq=False)
class Chosen:
    table: WordVectors
    model: ModelEmbeddings | None = None


def chosen_vectors() -> Chosen | None:
    """None while there is nothing to show; the widgets say why."""
    left, right = st.columns([3, 2])
    with left:
        source = pick("Vectors from", [MODEL, FILE, *[TRAIN] * (not is_shared())], "embeddings.source")
    if source == TRAIN:
        return _trained()
    if source == FILE:
        file = upload("A word and its numbers on each line, or word2vec's binary layout", "embeddings.file")
        return background(("vectors", file), lambda: Chosen(read_vectors(file)), "Reading it") if file else None
    with right:
        model = model_picker(TEXT_TASKS, "embeddings_model")
    return background(("vectors", model), lambda: _of_model(model), "Reading the model's table") if model else None


def _of_model(model: "Task[Any]") -> Chosen:
    embeddings = ModelEmbeddings(model)
    return Chosen(embeddings.table, embeddings)


def _trained() -> Chosen | None:
    left, right = st.columns([3, 2])
    with left:
        file = upload("Plain text to learn from", "embeddings.text", ["txt", "md", "gz", "xz"])
        draw(Note("Skip-gram needs plenty of text: a book gives rough neighbours, and a shelf of books good ones."))
    with right:
        usual = SkipGramSettings()
        fields = {"width": ("Width", 512), "window": ("Window", 20), "epochs": ("Epochs", 200)}
        fields["min_count"] = ("Fewest occurrences", 1000)
        places = [*st.columns(2), *st.columns(2)]
        numbers = {
            name: place.number_input(label, 1, most, getattr(usual, name), key=f"embeddings.{name}", **KEPT)
            for place, (name, (label, most)) in zip(places, fields.items(), strict=True)
        }
    if file is None:
        return None
    settings = SkipGramSettings(**numbers)

    def work() -> Chosen:
        return Chosen(train_skipgram(read_text(file), settings, name=f"skip-gram on {file.name}"))

    if chosen := background(("vectors", file, settings), work, "Training"):
        table = chosen.table
        st.download_button("Download the vectors", lambda: vectors_as_text(table), "vectors.txt", on_click="ignore")
    return chosen
