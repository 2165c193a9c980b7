"""Reading a batch takes short cuts, which must change no figure."""

from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import average_precision_score, roc_auc_score

import heedmap
from heedmap.models.batch.scoring import scoring_for
from heedmap.models.batch.summary import Summary
from tests.models.batch.toy import Toy, items


@pytest.mark.parametrize("digits", [0, 1, 9])
def test_the_areas_under_the_curves_are_scikit_learns_with_and_without_ties(digits):
    random = np.random.default_rng(0)
    risk = random.random(200)
    marked = pd.DataFrame({"risk": risk.round(digits), "outcome": random.random(200) < risk, "correct": True})

    found = scoring_for("risk").metrics(marked)

    assert found["AUROC"] == pytest.approx(roc_auc_score(marked["outcome"], marked["risk"]), abs=1e-12)
    assert found["AUPRC"] == pytest.approx(average_precision_score(marked["outcome"], marked["risk"]), abs=1e-12)


def test_a_summary_opens_each_part_once_for_its_rows_and_at_most_once_for_its_hash(tmp_path):
    batch = heedmap.batch(Toy(), items(60), tmp_path, method="gradient_x_input")

    with patch.object(pq.ParquetFile, "__init__", autospec=True, side_effect=pq.ParquetFile.__init__) as opened:
        assert len(Summary.of(batch)) == 60

    assert len(batch.files()) <= opened.call_count <= 2 * len(batch.files())
