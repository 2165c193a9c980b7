"""Inseq's side of the generation benchmark. It runs in the peers' environment."""

from functools import partial

import inseq
import torch

from benchmarks.harness import timed

METHODS = {"gradient_x_input": "input_x_gradient", "integrated_gradients": "integrated_gradients"}


def explain_each(model: str, pairs: list[list[str]], method: str, steps: int, threads: int) -> list[tuple[float, list]]:
    """Seconds and the signed source-by-output matrix for each source and forced output."""
    torch.set_num_threads(threads)
    tool = inseq.load_model(model, METHODS[method], device="cpu")
    settings = {"n_steps": steps} if method == "integrated_gradients" else {}
    attribute = partial(tool.attribute, attributed_fn="probability", show_progress=False, **settings)
    attribute("A cat.", "Eine")
    found = []
    for source, output in pairs:
        seconds, result = timed(partial(attribute, source, output))
        found.append((seconds, result.sequence_attributions[0].source_attributions.sum(dim=-1).tolist()))
    return found
