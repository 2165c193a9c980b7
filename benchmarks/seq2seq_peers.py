"""Inseq's side of the generation benchmark. It runs in the peers' environment."""

import inseq

from benchmarks.harness import each_timed

METHODS = {"gradient_x_input": "input_x_gradient", "integrated_gradients": "integrated_gradients"}


def explain_each(model: str, inputs: list[dict[str, str]], method: str, steps: int) -> list[tuple[float, list]]:
    """Seconds and the signed source-by-output matrix for each source and forced output."""
    tool = inseq.load_model(model, METHODS[method], device="cpu")
    settings = {"n_steps": steps} if method == "integrated_gradients" else {}

    def matrix(source: str, output: str) -> list:
        result = tool.attribute(source, output, attributed_fn="probability", show_progress=False, **settings)
        return result.sequence_attributions[0].source_attributions.sum(dim=-1).tolist()

    return each_timed(matrix, inputs)
