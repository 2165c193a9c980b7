"""The programs in examples/ run, learn their task, and are explained by the part of the input that decides it."""

import runpy
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[3] / "examples"


@pytest.fixture
def run(tmp_path, monkeypatch):
    def result_of(name):
        result = runpy.run_path(str(EXAMPLES / f"{name}.py"), run_name="__main__")["result"]
        assert result.prediction["label"] in (tmp_path / f"{name}.html").read_text(encoding="utf-8")
        assert not result.warnings
        return result

    monkeypatch.chdir(tmp_path)
    return result_of


def strongest(result):
    return result.units[result.values[:, 0].argmax()]


def test_the_translator_leans_on_the_word_that_it_translates(run):
    result = run("translator")
    assert (result.prediction["label"], strongest(result).label) == ("sept", "seven")
    assert len(result.attention) == 3  # the encoder's, the decoder's, and across the two


def test_the_gpt_leans_on_the_letter_that_it_repeats(run):
    result = run("gpt")
    f, a, c = result.values[:3, 0]
    assert result.prediction["label"] == "c" and c > 10 * max(abs(f), abs(a))
    assert all(not np.triu(head, 1).any() for head in result.attention[0].heads.values())


def test_the_sensor_classifier_leans_on_the_burst(run):
    result = run("sensors")
    assert result.prediction["label"] == "overheating"
    assert {unit.position for unit in result.evidence} == {5, 6, 7}
