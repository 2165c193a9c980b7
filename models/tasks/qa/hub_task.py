"""Any Hugging Face extractive question-answering model."""

from contextlib import AbstractContextManager, suppress
from typing import Any

from heedmap.attribution.errors import InputError
from heedmap.models.backbones.hugging_face.attention import heedmap_attention
from heedmap.models.tasks.qa.hub_reader import HubReader
from heedmap.models.tasks.qa.task import QATask

# Nothing in a checkpoint says whether it was trained to abstain, so the model is asked these.
UNANSWERABLE = (
    ("When did the museum open?", "The bridge over the river opened in 1932. It was designed by a local engineer."),
    ("Who founded the bakery?", "Anna Berg founded the school. She taught there for thirty years."),
    ("How many goals did the visitors score?", "The orchestra has 85 players and gives 40 concerts a year."),
    ("Where is the treaty kept?", "Tea is grown in India and Kenya, mostly on high ground."),
)


class HubQATask(QATask):
    baselines = HubReader.baselines

    def __init__(self, name: str, network: Any, tokenizer: Any) -> None:
        super().__init__(name, HubReader(network, tokenizer, name))
        self.tokenizer = tokenizer
        with self.running(), suppress(InputError):  # a model with a tiny window cannot read these
            trials = self._read([self._windows(*pair) for pair in UNANSWERABLE])
            self.abstains = sum(trial.leans_to_none for trial in trials) > len(trials) / 2

    def _prepared(self) -> AbstractContextManager[object]:
        return heedmap_attention(self.network)
