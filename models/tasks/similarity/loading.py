"""A text encoder with no head, from a Hugging Face model."""

from importlib.util import find_spec
from pathlib import Path
from typing import TYPE_CHECKING, Any

from heedmap.attribution.errors import InputError
from heedmap.models.backbones.hugging_face.loading import encoder_class, folder_of
from heedmap.models.backbones.hugging_face.whole_text import whole_text_encoder
from heedmap.models.tasks.similarity.task import SimilarityTask

if TYPE_CHECKING:
    from heedmap.models.tasks.similarity.sentence_model import SentenceModel


def from_hub(network: Any, tokenizer: Any, name: str) -> SimilarityTask:
    folder = folder_of(network, completed=True)
    if folder is None or not (folder / "modules.json").is_file():
        return SimilarityTask(name, whole_text_encoder(network, tokenizer, name), None)
    if (encoder := encoder_class(network.config)) and not isinstance(network, encoder):
        raise InputError(f"{name} is a sentence model, which has no decoder. Load it as a {encoder.__name__}.")
    stated = _sentence_model(folder, tokenizer, name)
    return SimilarityTask(name, whole_text_encoder(network, stated.tokenizer, name), stated)


def _sentence_model(folder: Path, tokenizer: Any, name: str) -> "SentenceModel":
    if find_spec("sentence_transformers") is None:
        raise InputError(
            f"{name} is a sentence-transformers model, and needs that library for its score. "
            "Install it with: pip install sentence-transformers"
        )
    from heedmap.models.tasks.similarity.sentence_model import SentenceModel

    try:
        return SentenceModel(folder, tokenizer, name)
    except InputError:
        raise
    except Exception as error:  # the library's modules raise many kinds
        cause = " ".join(str(error).split())[:200]
        raise InputError(f"{name} has sentence-transformers files that cannot be read ({cause}).") from error
