"""The transformer's sizes, and the ways to split text into symbols. No torch, so that help texts can read them."""

from dataclasses import dataclass

from heedmap.attribution.errors import InputError, require_whole

SPLITS = {
    "characters": "each character",
    "spaces": "whatever stands between spaces",
    "words": "each word and punctuation mark",
}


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
