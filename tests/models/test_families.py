import inspect
import pydoc
import subprocess
import sys
from importlib import import_module

import pytest

import heedmap
from heedmap.models.families import FAMILIES, hub_family
from heedmap.models.task import Task


def _task_class(family):
    members = vars(import_module(f"{family.package}.task")).values()
    return next(kind for kind in members if inspect.isclass(kind) and issubclass(kind, Task) and vars(kind).get("task"))


@pytest.mark.parametrize("name", [name for name in FAMILIES if name != "module"])  # whose arguments are its network's
def test_a_familys_fields_are_its_tasks_arguments(name):
    family = FAMILIES[name]
    task = heedmap.load(family.bundled[0]) if family.bundled else object.__new__(_task_class(family))
    parameters = task._parameters()
    assert set(parameters) == set(family.fields)
    for field in family.inputs:
        assert field.help
        if field.choices and parameters[field.name].default is not None:
            assert parameters[field.name].default == next(iter(field.choices))


def test_help_shows_the_models_own_arguments():
    model = heedmap.load("icu-risk")
    parameters = inspect.signature(model.explain).parameters
    assert {"events", "method", "steps"} <= set(parameters)
    assert not {"question", "arguments"} & set(parameters)
    assert parameters["window_hours"].default == 12
    text = pydoc.render_doc(model.explain)
    assert "window_hours: How far back to explain." in text
    assert ", ".join(model.baselines) in text


@pytest.mark.parametrize(
    ("architecture", "is_encoder_decoder", "expected"),
    [
        ("BartForSequenceClassification", True, ("classify", "AutoModelForSequenceClassification")),
        ("MarianMTModel", True, ("seq2seq", "AutoModelForSeq2SeqLM")),
        ("GPT2LMHeadModel", False, ("seq2seq", "AutoModelForCausalLM")),
        ("BertModel", False, None),
    ],
)
def test_an_architecture_finds_its_family(architecture, is_encoder_decoder, expected):
    match = hub_family(architecture, is_encoder_decoder=is_encoder_decoder)
    assert (match and (match[0].name, match[1])) == expected


def test_the_registry_and_the_flags_import_nothing_heavy():
    code = "import sys, heedmap.app.commands.explain; print({'torch', 'pandas', 'pydantic'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"
