"""Run many rows through a model in bounded memory."""

from collections.abc import Callable

import torch
from torch import Tensor

from heedmap.attribution import progress


def in_chunks(run: Callable[[Tensor], Tensor], rows: Tensor, size: int, stage: str | None = None) -> Tensor:
    """`run(rows)`, at most `size` rows at a time. A chunk that does not fit on the GPU is halved and tried again."""
    results = []
    done = 0
    while done < len(rows):
        if stage:
            progress.report(stage, done, len(rows))
        try:
            results.append(run(rows[done : done + size]))
        except torch.OutOfMemoryError:
            if size == 1:
                raise
            size = max(min(size, len(rows) - done) // 2, 1)
        else:
            done += size
    return torch.cat(results)


def rows_per_pass(floats_per_row: int, device: torch.device, most: int = 256) -> int:
    """How many rows to run at once, given roughly how many floats of activations one row keeps for backward."""
    budget = 2**30 if device.type == "cuda" else 2**26
    return max(1, min(most, budget // max(floats_per_row, 1)))
