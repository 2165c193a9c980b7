"""Integrated gradients on real ICU stays, beside Captum's defaults over the whole stay."""

import statistics
from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import torch
from captum.attr import IntegratedGradients

import heedmap
from benchmarks.harness import INTEGRATED_GRADIENTS, Row, Scale, timed
from benchmarks.risk_inputs import real_inputs
from heedmap.models.data.patients.stay import stay_of

REPEATS = 5
WINDOW_HOURS = 12


def rows(scale: Scale) -> Iterator[Row]:
    model: Any = heedmap.load("icu-risk", device="cpu")
    ours, theirs, misses = [], [], []
    for one in real_inputs(scale.count(50, 3)):
        works = (
            partial(model.explain, **one, **INTEGRATED_GRADIENTS),
            partial(with_captum_defaults, model, one["events"]),
        )
        mine, peer = zip(*([timed(work) for work in works] for _ in range(REPEATS)), strict=True)
        ours.append(min(seconds for seconds, _ in mine))
        theirs.append(min(seconds for seconds, _ in peer))
        found, expected = mine[0][1].values[:, 0], peer[0][1]
        misses.append(np.abs(found - expected).max() / max(np.abs(expected).max(), 1e-6))
    note = (
        f"Both start from a parsed record. Values differ by {statistics.median(misses):.1g} of the largest "
        f"(median; worst {max(misses):.1g}). Ours also gives the risk curve."
    )
    yield Row("An ICU stay: integrated gradients", "Captum's defaults", ours, theirs, 15, note=note)


def with_captum_defaults(model: Any, record: Any) -> np.ndarray:
    """50 points in one batch through the whole stay, on the same frozen network and from the same baseline."""
    network, stay = model.network, stay_of(record, model.variables, model.horizon_hours)
    gaps, codes = torch.tensor(stay.gaps[None]).float(), torch.tensor(stay.codes[None])
    values = network.normaliser(codes, torch.tensor(stay.values[None]).float())
    first = int(np.sum(stay.seconds <= stay.at - WINDOW_HOURS * 3600))
    latest = dict(zip(stay.codes[:first].tolist(), values[0, :first].tolist(), strict=True))
    baseline = values.clone()
    baseline[0, first:] = torch.tensor([latest.get(code, 0.0) for code in stay.codes[first:].tolist()])
    tool = IntegratedGradients(lambda rows: network(gaps, codes, rows)[:, -1])
    return tool.attribute(values, baseline)[0, first:].numpy()
