"""A task's flags, columns and controls have the types that its inputs declare, whatever kind of network it has."""

from typing import Annotated, Literal

import click
import pytest
import torch
from click.testing import CliRunner
from streamlit.testing.v1 import AppTest

import heedmap
from heedmap.app.cli.common import arguments_from, input_flags
from heedmap.attribution.arguments import Argument
from heedmap.attribution.schema import Record
from heedmap.models.core.model import Model
from heedmap.models.core.registry import TASKS, Task
from heedmap.models.core.schema import Inputs
from heedmap.models.data.files.source import Upload
from heedmap.models.text.spans import word_spans
from tests.app.pages import run_until


class VerseInputs(Inputs):
    verse: Annotated[
        str, Argument("The words to measure.", label="Verse", example="a tiny poem", text=True, aliases=("line",))
    ]
    scale: Annotated[float, Argument("What a letter counts for.", label="Scale")] = 1.0
    sign: Annotated[Literal["plus", "minus"], Argument("Which way it counts.", label="Sign", expert=True)] = "plus"


class Length(Record):
    length: float


LENGTH = Task("length", "Word length", VerseInputs, Length)


class LengthTask(Model):
    task = "length"

    def _predict(self, inputs):
        return self._problem(inputs).case.prediction

    def _problem(self, inputs):
        verse, scale, sign = inputs.verse, inputs.scale, inputs.sign
        spans = word_spans(verse)
        lengths = torch.tensor([[float(end - start) for start, end in spans]])
        weight = scale if sign == "plus" else -scale
        return heedmap.Problem(
            inputs=(lengths,),
            baselines=(0 * lengths,),
            score=lambda rows: weight * rows.sum(dim=1, keepdim=True),
            units=[heedmap.Unit("verse", verse[start:end], {"start": start, "end": end}) for start, end in spans],
            targets=[heedmap.Target("length")],
            case=heedmap.Case({"verse": verse}, {"length": weight * lengths.sum().item()}),
        )


@pytest.fixture
def model(monkeypatch):
    monkeypatch.setitem(TASKS, "length", LENGTH)
    return LengthTask("ruler", torch.nn.Identity())


def test_it_gets_flags_with_their_types(model):
    command = click.Command("explain", params=input_flags(), callback=lambda **given: arguments_from(given, {})[0])
    run = CliRunner().invoke(command, ["--verse", "so be it", "--scale", "0.5"], standalone_mode=False)
    assert run.return_value == {"verse": "so be it", "scale": 0.5}


def test_it_gets_a_batchs_columns_with_their_types(model, tmp_path):
    table = Upload("poems.csv", b"Line;Scale;Sign;Poet\nso brief;0,5;minus;A\nso brief;;;B\n")
    rows = heedmap.batch(model, table, tmp_path).results()
    assert [list(values) for values in rows["values"]] == [pytest.approx([-1, -2.5]), pytest.approx([2, 5])]
    assert list(rows["input"]) == ["so brief"] * 2 and dict(rows["slices"][0]) == {"Poet": "A"}


def test_a_batch_marks_it_by_its_typed_prediction(model, tmp_path):
    rows = heedmap.batch(model, [{"verse": "so brief", "label": 10}, {"verse": "so"}], tmp_path).results()
    assert list(rows["length"]) == [7, 2]
    assert list(rows["absolute_error"]) == pytest.approx([3, float("nan")], nan_ok=True)


def test_it_gets_a_page_with_expert_settings_and_an_editor(model, monkeypatch):
    from heedmap.app.workbench import models, navigation

    monkeypatch.setattr(models, "model_picker", lambda task: model)
    page = AppTest.from_file(navigation.HERE / "pages" / navigation.GENERAL)
    page.session_state["page"] = "length"
    page.session_state["length_view"] = "What if"
    page.session_state["length.experiment"] = "edit"

    run_until(page, "length: 9<")
    page.number_input(key="length.scale").set_value(2.3456)
    page.selectbox(key="length_sign").set_value("minus")
    run_until(page, "length: −21.1<")
    assert [box.label for box in page.text_area] == ["Verse", "Edited verse"]


@pytest.mark.parametrize("task", ["seq2seq", "chat"])
def test_a_message_names_a_control_as_the_pages_own_task_does(task):
    def message(task):
        import streamlit as st

        from heedmap.app.figures.blocks import Note
        from heedmap.app.workbench.widgets import PAGE_TASK, draw

        st.session_state[PAGE_TASK] = task
        draw(Note("Shorten output= and try again.", "error"))

    labels = {name: TASKS[name].arguments["output"].label for name in ("seq2seq", "chat")}
    assert labels["seq2seq"] != labels["chat"]
    assert (
        f"Shorten “{labels[task]}” and" in AppTest.from_function(message, args=(task,)).run().get("html")[0].proto.body
    )


@pytest.mark.parametrize("task", TASKS.values(), ids=list(TASKS))
def test_every_input_has_help_and_opens_on_its_default(task):
    for argument in task.arguments.values():
        assert argument.help
        if argument.choices and argument.default is not None:
            assert argument.default == next(iter(argument.choices))
