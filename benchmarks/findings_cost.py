"""What findings add to a batch's time and memory, and what they find in real models.

`python -m benchmarks.findings_cost CASE` runs one batch with the default settings on one thread, and then tests its
patterns. It prints the processor time of each step, the process's peak memory, and the batch.
"""

import argparse
import random
import resource
import time
from collections.abc import Callable
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pandas as pd
import torch
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline

import heedmap
from benchmarks.harness import real_data
from benchmarks.planted_models import planted
from heedmap.models.data.squad import read_squad

Case = tuple[Any, Any, dict[str, Any]]  # a model, its inputs, and further arguments of the batch


def distilbert() -> Case:
    rows = pd.read_csv(real_data("classify", "sst2-dev.tsv"), sep="\t", names=["text", "label"], quoting=3)
    return heedmap.load("distilbert/distilbert-base-uncased-finetuned-sst-2-english"), rows, {}


def qanet() -> Case:
    return heedmap.load("qanet"), real_data("qa", "squad-dev-v1.1.json.xz"), {}


def icu_risk() -> Case:
    stays, outcomes = (real_data("icu", "physionet2012", name) for name in ("set-b.tar.xz", "Outcomes-b.txt"))
    return heedmap.load("icu-risk"), stays, {"labels": outcomes}


def solubility() -> Case:
    return heedmap.load("gat-solubility"), real_data("molecules", "solubility.csv"), {"columns": {"label": "Exp_logp"}}


def transformer() -> Case:
    """A wrapped module with a planted pair. Each of its 300 sentences comes in four orders of its words."""
    made, draw = planted("in context", 100), random.Random(0)
    assert isinstance(made.rows, list)
    words = [(row["tokens"].split(), row["label"]) for row in made.rows * 4]
    return made.model, [{"tokens": " ".join(draw.sample(own, len(own))), "label": label} for own, label in words], {}


def function() -> Case:
    """A bag of words that says whether a SQuAD question's answer has a digit. It is quick enough for 10,000 rows."""

    def rows(name: str) -> pd.DataFrame:
        examples = read_squad(real_data("qa", name))
        has_digit = ("number" if any(map(str.isdigit, one.answers[0].text)) else "words" for one in examples)
        return pd.DataFrame({"text": [one.question for one in examples], "label": list(has_digit)})

    known = rows("squad-train-v1.1-subset.json.xz")
    pipeline = make_pipeline(CountVectorizer(), LogisticRegression()).fit(known["text"], known["label"])
    return heedmap.wrap(pipeline.predict_proba), rows("squad-dev-v1.1.json.xz"), {}


CASES: dict[str, Callable[[], Case]] = {
    case.__name__: case for case in (distilbert, qanet, icu_risk, solubility, transformer, function)
}


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.findings_cost", description=__doc__)
    parser.add_argument("case", choices=CASES)
    parser.add_argument("--rows", type=int, default=1_000, help="drawn at random, where there are more")
    parser.add_argument("--out", type=Path, help="keep the batch in this new folder")
    options = parser.parse_args()
    torch.set_num_threads(1)
    model, inputs, arguments = CASES[options.case]()
    began = time.process_time()

    def tell(step: str) -> float:
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
        print(
            f"{step} after {(seconds := time.process_time() - began):.1f} s, with a peak of {peak:,.0f} MB", flush=True
        )
        return seconds

    with TemporaryDirectory() as scratch:
        arguments |= {"sample": options.rows, "workers": 1, "on_predictions": lambda _: tell("Predicted")}
        batch = heedmap.batch(model, inputs, options.out or scratch, findings=False, **arguments)
        explained = tell("Explained")
        batch.findings()
        print(f"Findings add {tell('Tested') / explained - 1:.1%}.\n{batch}")


if __name__ == "__main__":
    main()
