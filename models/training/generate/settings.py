"""The transformer's training settings, with the named ones behind the bundled models."""

from dataclasses import dataclass, field
from typing import Annotated, Literal

from heedmap.models.networks.transformer.config import Sizes
from heedmap.models.settings import Count, Positive, Seed, Share, between


@dataclass(frozen=True, kw_only=True)
class TransformerSettings:
    sizes: Sizes = field(default_factory=Sizes)
    epochs: Count = 30
    batch: Annotated[int, between(1, 65_536)] = 64
    learning_rate: Positive = 0.003
    schedule: Literal["cosine", "tenfold_cut"] = "cosine"  # warm up and fall to zero, or a tenth from half way
    weight_decay: Share = 0.01
    muon: bool = False  # Muon for the transformer's matrices, which needs fewer epochs than Adam; Adam for the rest
    bfloat16: bool = False  # mixed precision on the CPU too, which pays only where the processor has it
    blanking: Share = 0.03  # share of symbols shown as the zero vector, so that the model knows what "removed" is
    source_split: str = "auto"  # or one of SPLITS
    output_split: str = "auto"
    vocabulary: Count = 8000  # the most symbols on each side; rarer ones share an unknown entry
    minutes: Positive | None = None  # the schedule is shortened to end within this time
    seed: Seed = 0


PRESETS = {
    "small": TransformerSettings(),
    "bit-patterns": TransformerSettings(
        sizes=Sizes(width=8, heads=1, encoder_layers=1, decoder_layers=1, feed_forward=8, shared_table=True),
        epochs=2000,
        batch=8,
        learning_rate=0.01,
        schedule="tenfold_cut",
        weight_decay=0.0,
        blanking=0.0,
    ),
    "pronouncer": TransformerSettings(
        sizes=Sizes(width=96, heads=4, encoder_layers=3, decoder_layers=2, feed_forward=256, dropout=0.0),
        epochs=16,
        batch=384,
        learning_rate=0.004,
        weight_decay=0.1,
        muon=True,
        source_split="characters",
        output_split="spaces",
    ),
    "translator": TransformerSettings(
        sizes=Sizes(width=256, heads=4, encoder_layers=3, decoder_layers=3, feed_forward=1024, dropout=0.25),
        epochs=30,
        batch=256,
        learning_rate=0.0015,
        weight_decay=0.1,
        source_split="words",
        output_split="words",
    ),
}
