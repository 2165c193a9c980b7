"""The names that the generation page imports."""

from heedmap.models.training.generate.settings import PRESETS
from heedmap.models.training.generate.settings import TransformerSettings as Recipe

__all__ = ["PRESETS", "Recipe"]
