"""The shared loop, as the generation page calls it."""

from types import SimpleNamespace as Report
from typing import Any

from heedmap.models.networks.transformer.trained import SymbolModel
from heedmap.models.training.generate.recipe import TransformerRecipe
from heedmap.models.training.loop import Run


def train_model(split: Any, settings: Any, *, on_report: Any, should_stop: Any) -> SymbolModel:
    def tell(report: Any) -> None:
        on_report(Report(**vars(report), validation_loss=report.scores.get("validation_loss")))

    return SymbolModel.from_checkpoint(Run(TransformerRecipe(split, settings)).train(tell, should_stop))
