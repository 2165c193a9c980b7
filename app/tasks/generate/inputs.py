"""The source, a forced output, and training on the visitor's own pairs."""

import json
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import streamlit as st

from heedmap.app.figures.blocks import Note
from heedmap.app.workbench.blocks import draw
from heedmap.app.workbench.choices import ExampleBoxes
from heedmap.app.workbench.inputs import KEPT, short_key, upload
from heedmap.app.workbench.jobs import background
from heedmap.app.workbench.reading import encoding_picker, read_with_pickers
from heedmap.app.workbench.training import Training, training_panel
from heedmap.app.workbench.workspace_jobs import Monitor
from heedmap.attribution.wording import percent
from heedmap.models.data.files.places import ASSETS
from heedmap.models.data.pair_tables import ROLES
from heedmap.models.data.pairs import split_by_source
from heedmap.models.data.sequences import PairsFile, read_pairs, read_sequences
from heedmap.models.text.spans import word_follows_word
from heedmap.models.training.generate.settings import PRESETS, TransformerSettings

if TYPE_CHECKING:
    from heedmap.models.checkpoint import Checkpoint
    from heedmap.models.tasks.generate.task import Seq2SeqTask

EXAMPLES: dict[str, list[str]] = json.loads((ASSETS / "examples" / "seq2seq.json").read_bytes())
SIZES = {"Small": "small", "Large (slow without a GPU)": "translator"}
MOST_SCORED = 300  # held-out pairs, so that the model is ready soon after training ends


def source_and_output(model: "Seq2SeqTask", texts: Any, examples: Any, files: Any) -> dict[str, Any] | None:
    """Draws in the three places. None while a file is being read, or if it cannot be."""
    with files:
        file = upload("Or a file with one sequence a line", "seq2seq.lines")
    if file:
        with texts:
            encoding = encoding_picker(file, "seq2seq.lines")
            read = partial(read_sequences, file, encoding)
            lines = background(("seq2seq.lines", file, encoding), read, "Reading the file")
        if not lines:
            return None
        offered = {f"{number}. {line[:120]}": {"source": line} for number, line in enumerate(lines, start=1)}
        label, key, linked = "Line", f"seq2seq.line.{short_key(lines)}", False
    else:
        sources, linked = _examples_for(model)
        offered = {source: {"source": source} for source in sources}
        label, key = "Example", f"seq2seq_example_{short_key(sources)[: 4 if linked else None]}"
    with examples:
        boxes = ExampleBoxes.pick(label, offered, key, linked=linked)
    source = texts.text_input("Source", **boxes.box("source"))
    output = texts.text_input(
        "Explain another output",
        placeholder="Leave empty for the model's own",
        key=f"seq2seq.output.{short_key((model.token, source))}",
        **KEPT,
    )
    if not output.strip():
        return {"source": source}
    is_joined = False
    if not model.backbone.has_encoder and word_follows_word(source, output):
        key = f"seq2seq.joined.{short_key((source, output))}"
        is_joined = texts.checkbox("It carries on the last word, with no space", key=key, **KEPT)
    return {"source": source, "output": output} | ({"space": False} if is_joined else {})


def training() -> None:
    hint = "A table or JSON Lines with a source and its output on each line, or a pronouncing dictionary (.dict)."
    file = upload("Pairs to learn from", "seq2seq.pairs", help=hint)
    found = file and read_with_pickers(file, ROLES, partial(read_pairs, file, None), "seq2seq.pairs")[0]
    if found:
        draw(Note(f"{len(found.pairs):,} pairs."))
    with st.container(horizontal=True):
        preset = PRESETS[SIZES[st.selectbox("Size", list(SIZES), key="seq2seq.train.size", **KEPT)]]
        epochs = st.number_input("Epochs", 1, 5000, 30, key="seq2seq.train.epochs", **KEPT)
    recipe = replace(preset, epochs=epochs)
    training_panel("seq2seq", Training(file.name, found, _trainer(found, recipe)) if file and found else None)


def _examples_for(model: Any) -> tuple[list[str], bool]:
    """And whether they are ours, and so may go in the page's address."""
    if model.name in EXAMPLES:
        return EXAMPLES[model.name], True
    if model.backbone.symbols_are_units:
        return model.model.about.get("sources_to_try") or [""], False
    return EXAMPLES["encoder-decoder" if model.backbone.has_encoder else "language model"], True


def _trainer(found: PairsFile, settings: TransformerSettings) -> "Callable[[Monitor], Checkpoint]":
    def run(monitor: Monitor) -> "Checkpoint":
        from heedmap.models.tasks.generate.scoring import score_model
        from heedmap.models.training.generate.recipe import TransformerRecipe

        split = split_by_source(found.pairs)
        recipe = TransformerRecipe(split, settings)
        checkpoint = monitor.train(recipe)
        scores = score_model(recipe.model, (split.test or split.training)[:MOST_SCORED])
        part = "unseen" if split.test else "training"
        right = percent(scores["wholly_right"], rough=True, counted=True)
        monitor.summary = f"It gets {right} of {scores['sources']:,} {part} sources wholly right."
        return checkpoint

    return run
