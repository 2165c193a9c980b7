"""Sizes and training settings, with the named ones behind the bundled models."""

import math
from dataclasses import dataclass, field

from heedmap.attribution.errors import InputError, require_choice, require_whole

SPLITS = {
    "characters": "each character",
    "spaces": "whatever stands between spaces",
    "words": "each word and punctuation mark",
}
SCHEDULES = ("cosine", "tenfold_cut")


@dataclass(frozen=True, kw_only=True)
class Sizes:
    width: int = 64
    heads: int = 4
    encoder_layers: int = 2
    decoder_layers: int = 2
    feed_forward: int = 256
    dropout: float = 0.1
    shared_table: bool = False  # one vocabulary and one embedding table for source and output

    def __post_init__(self) -> None:
        limits = {"width": 2048, "heads": 64, "encoder_layers": 24, "decoder_layers": 24, "feed_forward": 8192}
        for name, most in limits.items():
            require_whole(name, getattr(self, name), 1, most)
        if self.width % self.heads:
            raise InputError(f"The width, {self.width}, must be a multiple of the number of heads, {self.heads}.")
        if not 0 <= self.dropout < 1:
            raise InputError(f"dropout must be at least 0 and below 1, not {self.dropout!r}.")


@dataclass(frozen=True, kw_only=True)
class Recipe:
    sizes: Sizes = field(default_factory=Sizes)
    epochs: int = 30
    batch: int = 64
    learning_rate: float = 0.003
    schedule: str = "cosine"  # warm up, then fall to zero; or tenfold_cut: a tenth of the rate from half way
    weight_decay: float = 0.01
    muon: bool = False  # Muon for the transformer's matrices, which needs fewer epochs than Adam; Adam for the rest
    bfloat16: bool = False  # mixed precision on the CPU too, which pays only where the processor has it
    blanking: float = 0.03  # share of symbols shown as the zero vector, so that the model knows what "removed" is
    source_split: str = "auto"
    output_split: str = "auto"
    vocabulary: int = 8000  # the most symbols on each side; rarer ones share an unknown entry
    minutes: float | None = None  # the schedule is shortened to end within this time
    seed: int = 0

    def __post_init__(self) -> None:
        require_choice("schedule", self.schedule, SCHEDULES)
        for split in (self.source_split, self.output_split):
            require_choice("way to split symbols", split, ("auto", *SPLITS))
        for name, most in (("epochs", 100_000), ("batch", 65_536), ("vocabulary", 100_000)):
            require_whole(name, getattr(self, name), 1, most)
        require_whole("seed", self.seed, 0, 2**32)
        for name, value in (("The learning rate", self.learning_rate), ("minutes", self.minutes)):
            if value is not None and not 0 < value < math.inf:
                raise InputError(f"{name} must be above 0, not {value!r}.")

    def rate_at(self, share_done: float) -> float:
        if self.schedule == "tenfold_cut":
            return self.learning_rate * (1 if share_done < 0.5 else 0.1)
        warmed = min(0.02 + share_done / 0.05, 1)
        return self.learning_rate * warmed * (1 + math.cos(math.pi * share_done)) / 2


PRESETS = {
    "small": Recipe(),
    "bit-patterns": Recipe(
        sizes=Sizes(width=8, heads=1, encoder_layers=1, decoder_layers=1, feed_forward=8, shared_table=True),
        epochs=2000,
        batch=8,
        learning_rate=0.01,
        schedule="tenfold_cut",
        weight_decay=0.0,
        blanking=0.0,
    ),
    "pronouncer": Recipe(
        sizes=Sizes(width=96, heads=4, encoder_layers=3, decoder_layers=2, feed_forward=256, dropout=0.0),
        epochs=16,
        batch=384,
        learning_rate=0.004,
        weight_decay=0.1,
        muon=True,
        source_split="characters",
        output_split="spaces",
    ),
    "translator": Recipe(
        sizes=Sizes(width=256, heads=4, encoder_layers=3, decoder_layers=3, feed_forward=1024, dropout=0.25),
        epochs=30,
        batch=256,
        learning_rate=0.0015,
        weight_decay=0.1,
        source_split="words",
        output_split="words",
    ),
}
