"""Explain a generated output token by token, and train a model on the visitor's own pairs."""

import json
from functools import partial
from typing import TYPE_CHECKING, Any, cast

import streamlit as st
from streamlit.delta_generator import DeltaGenerator

from heedmap.app.figures.blocks import Note
from heedmap.app.views.generate import marked
from heedmap.app.workbench.analysis import Layout
from heedmap.app.workbench.form import Alternative, ExampleBoxes, controls
from heedmap.app.workbench.models import model_picker
from heedmap.app.workbench.reading import read_text_file, read_with_pickers
from heedmap.app.workbench.sections import show_opened_result, workbench
from heedmap.app.workbench.training import setting_controls, training_panel
from heedmap.app.workbench.widgets import KEPT, draw, literal, short_key, upload
from heedmap.attribution.explanation import Explanation
from heedmap.models.core.settings import changed
from heedmap.models.data.files.source import ASSETS
from heedmap.models.data.pairs import split_by_source
from heedmap.models.data.sequences import ROLES, read_pairs, read_sequences
from heedmap.models.tasks.generate.schema import Seq2SeqDisplay, Seq2SeqInputs
from heedmap.models.text.spans import word_follows_word
from heedmap.models.training.settings import SEQ2SEQ_PRESETS

if TYPE_CHECKING:
    from heedmap.models.tasks.generate.model import Seq2SeqModel
    from heedmap.models.training.loop import Recipe

ARGUMENTS = Seq2SeqInputs.declared()
EXAMPLES: dict[str, list[str]] = json.loads((ASSETS / "examples" / "seq2seq.json").read_bytes())
SIZES = {"Small": "small", "Large (slow without a GPU)": "translator"}
MOST_BUTTONS = 48


def main() -> None:
    show_opened_result()
    with st.container(border=True):
        left, right = st.columns([3, 2])
        choices = right.container(horizontal=True)
        examples = choices.container()
        with choices, st.container():
            model = cast("Seq2SeqModel | None", model_picker("seq2seq"))
        inputs = model and _source_and_output(model, left, examples, right)
        with st.expander("Train a model on my own pairs"):
            _training()
    if not (model and inputs):
        return
    if not inputs["source"].strip():
        draw(Note("Type a source, and press Enter.", "remark"))
        return
    if "against" in inputs:  # two whole outputs make one target, with a score of its own
        workbench(model, inputs, Layout(expert={"score": None, "prefix": None}))
        return
    # Under another limit, the output may not reach the chosen token.
    limit = st.session_state.get("seq2seq_tokens") or st.query_params.get("seq2seq_tokens")
    key = f"seq2seq.token.{short_key((model.token, inputs, str(limit)))}"
    step = int(st.session_state.get(key) or 0)
    contrast = Alternative(ARGUMENTS["contrast"], f"{key}.{step}")
    if contrast.given:
        inputs |= {"token": step, **contrast.given}
    expert = {"score": None} if contrast.given else {}  # a contrast has a score of its own
    workbench(model, inputs, Layout(pick_target=partial(_pick_token, key, step, contrast), expert=expert))
    if contrast.given and not contrast.is_drawn:  # one that was refused leaves no result, and must still be changed
        with st.container(width=260):
            contrast.show(None)


def _source_and_output(
    model: "Seq2SeqModel", texts: DeltaGenerator, examples: DeltaGenerator, files: DeltaGenerator
) -> dict[str, Any] | None:
    """Draws in the three places. None while a file is being read, or if it cannot be."""
    with files:
        file = upload("Or a file with one sequence a line", "seq2seq.lines")
    if file:
        with texts:
            lines = read_text_file(file, read_sequences, "seq2seq.lines")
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
    with texts:
        source = boxes.box(ARGUMENTS["source"])
        typed = controls([ARGUMENTS["output"], ARGUMENTS["against"]], f"seq2seq.{short_key((model.token, source))}")
    outputs = {name: text for name, text in typed.items() if text.strip()}
    is_joined = False
    if not model.backbone.has_encoder and any(word_follows_word(source, text) for text in outputs.values()):
        key = f"seq2seq.joined.{short_key((source, outputs))}"
        label = f"{'Both carry' if len(outputs) > 1 else 'It carries'} on the last word, with no space"
        is_joined = texts.checkbox(label, key=key, **KEPT)
    return {"source": source, **outputs} | ({"space": False} if is_joined else {})


def _examples_for(model: Any) -> tuple[list[str], bool]:
    """And whether they are ours, and so may go in the page's address."""
    if model.name in EXAMPLES:
        return EXAMPLES[model.name], True
    if model.backbone.symbols_are_units:
        return model.backbone.model.about.get("sources_to_try") or [""], False
    return EXAMPLES["encoder-decoder" if model.backbone.has_encoder else "language model"], True


def _training() -> None:
    hint = "A table or JSON Lines with a source and its output on each line, or a pronouncing dictionary (.dict)."
    file = upload("Pairs to learn from", "seq2seq.pairs", help=hint)
    found = file and read_with_pickers(file, ROLES, partial(read_pairs, file, None), "seq2seq.pairs")
    if found:
        draw(Note(f"{len(found.pairs):,} pairs."))
    with st.container(horizontal=True):
        preset = SEQ2SEQ_PRESETS[SIZES[st.selectbox("Size", list(SIZES), key="seq2seq.train.size", **KEPT)]]
        settings = changed(preset, setting_controls(preset, "seq2seq", {"epochs": "Epochs"}))

    def recipe() -> "Recipe[Any]":
        from heedmap.models.training.seq2seq import TransformerRecipe

        return TransformerRecipe(split_by_source(found.pairs if found else []), settings)

    training_panel("seq2seq", file.name if file else "", found, recipe)


def _pick_token(key: str, step: int, contrast: Alternative, result: Explanation) -> int:
    """Draws the output's tokens, of which `step` is chosen, and those to set against it. Returns its target."""
    context = Seq2SeqDisplay.of(result).context
    targets = {one.step: target for target, one in enumerate(context.steps)}
    converged = {at: result.targets[target].converged for at, target in targets.items()}
    labels = [marked(label, converged.get(at)) for at, label in enumerate(context.tokens)]
    title, steps = f"Output {context.noun} to explain", range(len(labels))
    left, right = st.columns([3, 1], vertical_alignment="bottom")
    if len(labels) <= MOST_BUTTONS:
        # Streamlit tells buttons apart by their text, so a repeated token gets invisible padding.
        names = [literal(label) + "\u200b" * labels[:at].count(label) for at, label in enumerate(labels)]
        left.pills(title, steps, default=0, required=True, format_func=names.__getitem__, key=key, **KEPT)
    else:
        names = [f"{at}. {label}" for at, label in enumerate(labels, start=1)]
        left.selectbox(title, steps, format_func=names.__getitem__, key=key, **KEPT)
    target = targets.get(step, 0)
    others: dict[str, int | str] = {}
    for other in context.steps[target].alternatives:
        if not other.chosen:  # it goes by its id, since two tokens may differ only in a space that no label shows
            name = f"{other.label} (token {other.token})" if other.label in others else other.label
            others[name] = other.label if other.token is None else other.token
    with right:
        contrast.show(others)
    return target


if __name__ == "__main__":
    main()
