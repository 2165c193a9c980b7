"""The task on our own transformer."""

from heedmap.models.backbones.transformer import SymbolGenerator
from heedmap.models.networks.transformer.trained import SymbolModel
from heedmap.models.tasks.generate.task import Seq2SeqTask


class SymbolTask(Seq2SeqTask):
    def __init__(self, name: str, model: SymbolModel) -> None:
        super().__init__(name, SymbolGenerator(model))
        self.model = model
