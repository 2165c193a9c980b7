"""A text encoder with no head, from a Hugging Face model."""

import os.path
from contextlib import suppress
from pathlib import Path
from typing import Any

from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import HFValidationError

from heedmap.attribution.errors import InputError
from heedmap.models.backbones.hugging_face.download import downloaded
from heedmap.models.backbones.hugging_face.whole_text import whole_text_encoder
from heedmap.models.tasks.similarity.pooling import Pooling, read_pooling
from heedmap.models.tasks.similarity.task import SimilarityTask


def from_hub(network: Any, tokenizer: Any, name: str) -> SimilarityTask:
    folder = _folder(network.name_or_path)
    pooling = read_pooling(folder, name) if folder else Pooling()
    backbone = whole_text_encoder(network, tokenizer, name)
    backbone.limit = min(backbone.limit, pooling.limit or backbone.limit)
    return SimilarityTask(name, backbone, pooling)


def _folder(source: str) -> Path | None:
    """Where the network came from. transformers itself fetches none of the files that describe its pooling."""
    if os.path.isdir(source):  # noqa: PTH112  # Path's raises
        return Path(source)
    with suppress(InputError, HFValidationError):
        if isinstance(try_to_load_from_cache(source, "config.json"), str):  # and not a folder that is gone
            return downloaded(source)
    return None
