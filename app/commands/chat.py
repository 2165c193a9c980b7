"""`heedmap evaluate` for a chat model."""

from pathlib import Path
from typing import Any

from heedmap.app.commands.terminal import tell_reading
from heedmap.attribution.errors import InputError
from heedmap.models.data.files.options import ReadOptions
from heedmap.models.data.files.places import require_data


def evaluate(model: Any, data: Path | None, limit: int | None, options: ReadOptions) -> dict[str, Any]:
    """On whatever a batch reads, and by default on SQuAD's development set."""
    from heedmap.models.batch.run import Signature, data_set_for
    from heedmap.models.tasks.chat.evaluation import scores_on

    file = data or min(require_data(None, "qa").glob("*dev*.json*"), default=None)
    if file is None:
        raise InputError("No questions were named. Pass --data with a SQuAD file or a log of questions and contexts.")
    inputs = data_set_for(Signature.of(model), file, options, None, {})
    if inputs.reading:
        tell_reading(inputs.reading)
    return scores_on(model, inputs.items, limit)
