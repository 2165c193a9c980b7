"""The data set page's example: a risk model that was trained on a planted shortcut.

The patients are synthetic. In the flawed hospital, those about to die are moved to beds with high numbers. The control
is trained on the same patients with beds given at random. Both are explained on a ward where the bed means nothing.
`python -m benchmarks.planted_shortcut assets/examples/dataset` remakes it.
"""

import argparse
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from heedmap.models.batch.folder import Batch
from heedmap.models.batch.run import run_batch
from heedmap.models.batch.summary import Summary
from heedmap.models.core.load import model_from
from heedmap.models.core.model import Model
from heedmap.models.data.files.source import Upload
from heedmap.models.data.patients.reading import read_records
from heedmap.models.training.cohort import cohort_of
from heedmap.models.training.loop import Run
from heedmap.models.training.risk import RiskRecipe
from heedmap.models.training.settings import RiskSettings

SHORTCUT = "Bed number"
# Usual value, spread, and how many spreads it has moved by the end of a fatal stay.
SIGNS = {
    "Heart rate": (85, 11, 1.3),
    "Lactate": (1.8, 0.4, 1.6),
    "Systolic pressure": (120, 13, -1.2),
    "Breathing rate": (18, 3, 0.8),
    "Temperature": (37, 0.5, 0.3),
    "Glucose": (130, 22, 0),
    "Sodium": (139, 3, 0),
}
ROUNDS = (0, 6, 14, 22)  # hours
SETTINGS = RiskSettings(
    width=16, normalisation="robust", epochs=10, batch_size=32, learning_rate=0.02, long_memory=True
)


def patients(count: int, *, flawed: bool, seed: int) -> pd.DataFrame:
    """A long table with each patient's outcome. One seed gives the same patients, flawed or not, but for their beds."""
    random = np.random.default_rng(seed)
    rows = []
    for number in range(count):
        dies = random.random() < 0.35
        events = [
            (hours + random.integers(8) / 4, code, round(usual + spread * random.normal(dies * move * hours / 22), 1))
            for hours in ROUNDS
            for code, (usual, spread, move) in SIGNS.items()
        ]
        by_chance = random.random() < 0.35
        moved_to = random.integers(1, 13) + 20 * (dies if flawed else by_chance)
        events += [(0, SHORTCUT, random.integers(1, 13)), (random.integers(14, 22), SHORTCUT, moved_to)]
        rows += [(f"synthetic-{seed}{number:03}", *event, int(dies)) for event in events]
    return pd.DataFrame(rows, columns=["patient", "hours", "code", "value", "label"])


def trained(*, flawed: bool, count: int = 600) -> Model[Any, Any]:
    cohort = cohort_of(read_records(patients(count, flawed=flawed, seed=1)), None, SETTINGS.horizon_hours)
    return model_from(
        Run(RiskRecipe(cohort, SETTINGS, "cpu")).train(), "flawed-risk" if flawed else "control-risk", "cpu"
    )


def explained(model: Model[Any, Any], folder: str | Path, count: int = 200, **settings: Any) -> Summary:
    ward = Upload("synthetic-ward.csv", patients(count, flawed=False, seed=2).to_csv(index=False).encode())
    return Summary.of(run_batch(model, ward, folder, **settings))


def main() -> None:
    parser = argparse.ArgumentParser("python -m benchmarks.planted_shortcut", description=__doc__)
    parser.add_argument("out", help="the folder for the flawed model's batch")
    explained(trained(flawed=True), out := parser.parse_args().out)
    print(Batch.open(out))


if __name__ == "__main__":
    main()
