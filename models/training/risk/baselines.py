"""What the network is measured beside: gradient-boosted trees on summaries of each variable, and SAPS-I."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
from sklearn.ensemble import HistGradientBoostingClassifier

from heedmap.models.data.files.tables import read_table
from heedmap.models.data.patients.record import Floats
from heedmap.models.data.patients.stay import Stay
from heedmap.models.training.risk.data import Example

RECENT_HOURS = 12


def boosted_risks(train: Sequence[Example], test: Sequence[Example], codes: int) -> Floats:
    known, wanted = (np.stack([summary(one.stay, codes) for one in part]) for part in (train, test))
    usable = ~np.isnan(known).all(axis=0)
    trees = HistGradientBoostingClassifier(
        max_iter=400, learning_rate=0.025, max_depth=5, max_features=0.2, early_stopping=False, random_state=0
    )
    trees.fit(known[:, usable], [one.label for one in train])
    return trees.predict_proba(wanted[:, usable])[:, 1]


def summary(stay: Stay, codes: int) -> Floats:
    """Per variable: count, first, last, least, greatest, mean, and the mean of the last hours."""
    table = np.full((codes, 7), np.nan)
    table[:, 0] = 0
    is_recent = stay.hours > stay.hours[-1] - RECENT_HOURS
    for code in np.unique(stay.codes):
        mine = stay.codes == code
        values, recent = stay.values[mine], stay.values[mine & is_recent]
        lately = recent.mean() if len(recent) else np.nan
        table[code] = len(values), values[0], values[-1], values.min(), values.max(), values.mean(), lately
    return table.ravel()


def saps_scores(folder: Path) -> dict[str, float]:
    """From PhysioNet's outcome files, where -1 is a score that could not be worked out."""
    tables = [read_table(file) for file in sorted(folder.glob("Outcomes-*.txt"))]
    return {
        patient: score
        for table in tables
        if (column := table.find("SAPS-I"))
        for patient, score in zip(table.text(table.require("RecordID")), table.numbers(column), strict=True)
        if score >= 0
    }
