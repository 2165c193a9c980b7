"""How a task's rows are summed up, and the slot through which this package learns that without knowing the tasks."""

from collections.abc import Callable, Collection, Mapping
from typing import TYPE_CHECKING, ClassVar

if TYPE_CHECKING:
    import pandas as pd


class Scoring:
    """Rows with a label have `correct`, or for a regression, `absolute_error`."""

    accuracy = "Accuracy"  # what the share of right rows is called
    has_classes = True  # predictions and labels come from one short list
    nouns = "features"  # what units are pooled into
    subject = ""  # completes "The score is that of ..."
    remark = ""  # on how rows are marked
    shares: ClassVar[Collection[str]] = ()  # the metrics that read as percentages
    probabilities: ClassVar[Mapping[str, str]] = {"confidence": "Confidence"}  # columns to list, and their titles
    listed: ClassVar[Mapping[str, str]] = {}  # further columns to list, and their titles
    lists_input = True

    def settings(self, task: str) -> Collection[str]:
        """The arguments that say how an input is explained, and not which input it is."""
        return ()

    def metrics(self, marked: "pd.DataFrame") -> dict[str, float]:
        """Any beside the accuracy, over the rows that are marked right or wrong."""
        return {}

    def unlabelled_shares(self, explained: "pd.DataFrame") -> dict[str, float]:
        """Figures that need no label, over the rows that were explained."""
        return {}


_finders: list[Callable[[str], Scoring]] = [lambda task: Scoring()]


def register(finder: Callable[[str], Scoring]) -> None:
    _finders.append(finder)


def scoring_for(task: str) -> Scoring:
    return _finders[-1](task)
