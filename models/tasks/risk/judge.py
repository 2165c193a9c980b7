"""Patients' risks in a batch, set against their outcomes."""

from typing import Any, ClassVar

import pandas as pd
import pyarrow as pa

from heedmap.attribution.batch.folder import Row
from heedmap.attribution.errors import InputError
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.units import Unit
from heedmap.models.batch.judges import NO_VALUE, Judge, plain

THRESHOLD = 0.5
OUTCOMES = {"1": True, "yes": True, "0": False, "no": False}


class RiskJudge(Judge):
    fields: ClassVar = {"risk": pa.float64(), "risk_before": pa.float64()}
    measures: ClassVar = {"outcome": pa.bool_()}
    nouns, subject = "variables", "the risk"
    remark = f"A risk of {THRESHOLD:.0%} or more counts as predicting 1."
    probabilities: ClassVar = {"risk": "Risk"}
    lists_input = False
    of_one_input = ("age", "patient")

    def is_missing(self, result: Explanation, label: Any) -> bool:
        return isinstance(label, str) and label.casefold() in NO_VALUE

    def mark(self, result: Explanation, label: Any) -> Row:
        if label is None:
            return {}
        if (outcome := OUTCOMES.get(plain(str(label)))) is None:
            raise InputError(f"The label {str(label)[:40]!r} is not an outcome. Use 1 or 0.")
        truth = str(int(outcome))
        return {"label": truth, "outcome": outcome, "correct": truth == self.prediction(result)}

    def input(self, result: Explanation) -> str:
        return f"{len(result.units):,} observations in the window"

    def prediction(self, result: Explanation) -> str:
        return str(int(result.prediction["risk"] >= THRESHOLD))

    def confidence(self, result: Explanation) -> float | None:
        return max(result.prediction["risk"], 1 - result.prediction["risk"])

    def feature(self, result: Explanation, unit: Unit) -> str | None:
        return unit.details["code"]

    def metrics(self, marked: pd.DataFrame) -> dict[str, float]:
        if marked["outcome"].nunique() < 2:
            return {}
        from sklearn.metrics import average_precision_score, roc_auc_score  # slow to import

        pair = marked["outcome"].astype(bool), marked["risk"]
        return {"AUROC": roc_auc_score(*pair), "AUPRC": average_precision_score(*pair)}


JUDGE = RiskJudge()
