"""An entailment model: how likely a premise is to say a hypothesis, or to contradict it, in the languages it reads."""

import threading
from collections.abc import Collection, Sequence
from contextlib import nullcontext, suppress
from functools import cache, lru_cache
from typing import Any, NamedTuple

import regex
import torch
from cachetools import LRUCache
from huggingface_hub import metadata_load
from py3langid.langid import MODEL_FILE, LanguageIdentifier

from heedmap.attribution import progress
from heedmap.attribution.errors import GpuMemoryError, InputError
from heedmap.models.backbones.hugging_face.download import local_folder
from heedmap.models.backbones.hugging_face.loading import load_from_hub
from heedmap.models.backbones.hugging_face.model import failure_reported, quietly
from heedmap.models.core.device import full_precision, memory_reported
from heedmap.models.core.sources import downloads_allowed, require_download

DEFAULT_MODEL = "MoritzLaurer/DeBERTa-v3-base-mnli-fever-anli"

Pair = tuple[str, str]  # premise, hypothesis

_MOST_TOKENS = 512
_BATCH = 8
_REMEMBERED_PAIRS = 4096
_PLAINLY = 30  # times as likely. A few words prove little: "Lumo router" is three times as likely to be French.
_RATHER = 3
_WORD = regex.compile(r"(?a:\b\w*\d\w*)(*SKIP)(*FAIL)|[\p{L}\p{M}'’]+")  # and no code, such as HAT205
_NAME = regex.compile(r"\b(?=\p{Latin})\p{Lu}\S*(?:(?: d[aeiu]| del| la| v[ao]n)+(?= \p{Lu}))?")

_loading = threading.Lock()
_download_failed = threading.Event()


class Odds(NamedTuple):
    """Probabilities. What is left of 1 is that the premise is silent. A model of two labels never contradicts."""

    entailment: float
    contradiction: float


class Entailment:
    """A Hugging Face classifier of pairs, shared among threads."""

    def __init__(self, name: str, network: Any, tokenizer: Any, languages: Collection[str]) -> None:
        self.name, self.languages = name, languages
        self._network, self._tokenizer = network, tokenizer
        labels = {label.lower(): int(index) for index, label in network.config.id2label.items()}
        self._entails = [index for label, index in labels.items() if label.startswith(("entail", "support"))]
        self._contradicts = [index for label, index in labels.items() if label.startswith(("contradict", "refute"))]
        if len(self._entails) != 1 or len(labels) < 2:
            raise InputError(
                f"{name} cannot check support: its labels are {', '.join(list(labels)[:5])}. It needs two or more, "
                "with one called entailment, in id2label of its config.json."
            )
        # RoBERTa and its kin cannot use two of their positions.
        positions = (getattr(network.config, "max_position_embeddings", None) or 0) - 2
        self._most_tokens = min(most for most in (_MOST_TOKENS, tokenizer.model_max_length, positions) if most > 0)
        self._known: LRUCache[Pair, Odds] = LRUCache(_REMEMBERED_PAIRS)
        self._lock = threading.Lock()

    def fits(self, pair: Pair) -> bool:
        """Whether the model can read all of it. Nothing is truncated, since a claim's end may be the invented part."""
        with self._lock, quietly():
            return len(self._encoded([pair])["input_ids"][0]) <= self._most_tokens

    def odds(self, pairs: Sequence[Pair]) -> dict[Pair, Odds]:
        with self._lock:
            found = {pair: self._known[pair] for pair in pairs if pair in self._known}
        # Pairs of like length need little padding.
        new = sorted(set(pairs) - set(found), key=lambda pair: (len(pair[0]) + len(pair[1]), pair))
        for done in range(0, len(new), _BATCH):
            progress.report("Checking what the sources say", done, len(new))  # it may wait, so outside the lock
            with self._lock:
                batch = self._run(new[done : done + _BATCH])
                self._known.update(batch)
            found |= batch
        return found

    def _run(self, pairs: Sequence[Pair]) -> dict[Pair, Odds]:
        device = self._network.device
        failure = failure_reported(f"{self.name} could not check support")
        with failure, memory_reported(self.name), full_precision(device), torch.no_grad():
            shares = self._network(**self._encoded(pairs).to(device)).logits.float().softmax(dim=-1).cpu()
        return {
            pair: Odds(row[self._entails].sum().item(), row[self._contradicts].sum().item())
            for pair, row in zip(pairs, shares, strict=True)
        }

    def _encoded(self, pairs: Sequence[Pair]) -> Any:
        premises, hypotheses = map(list, zip(*pairs, strict=True))
        # A "[SEP]" in a document is plain text.
        return self._tokenizer(premises, hypotheses, padding=True, split_special_tokens=True, return_tensors="pt")


def entailment_model(name: str, device: torch.device) -> Entailment | None:
    """The process's one copy. None if it is the default model and cannot be had; any other is then an InputError."""
    # A download gives way to other visitors at its reports, so one who waits for it must give way too.
    while not _loading.acquire(timeout=0.1):
        progress.report(f"Loading {name}", 0, 1)
    try:
        with downloads_allowed(False) if name == DEFAULT_MODEL and _download_failed.is_set() else nullcontext():
            return _loaded(name, device)
    except GpuMemoryError:
        raise
    except InputError as error:
        if name != DEFAULT_MODEL:
            raise InputError(f"The entailment model could not be used. {error}") from error
        with suppress(InputError):
            require_download(name)  # where none was allowed, none has failed
            _download_failed.set()
        return None
    finally:
        _loading.release()


def is_foreign(text: str, languages: Collection[str]) -> bool:
    """Whether a text is plainly in none of these languages, and not only by its names, which any language may hold."""

    def ratio(words: str) -> float:
        shares = dict(_identifier().rank(words))
        return max(shares.values()) / max(*(shares[code] for code in languages), 1e-30)

    words = " ".join(_WORD.findall(text))
    return ratio(words) > _PLAINLY and ratio(_NAME.sub("", words.lower() if words.isupper() else words)) > _RATHER


@lru_cache(maxsize=2)
def _loaded(name: str, device: torch.device) -> Entailment:
    with memory_reported(name):
        _, network, tokenizer = load_from_hub(name, device)
    if not type(network).__name__.endswith("ForSequenceClassification"):
        raise InputError(f"{name} is a {type(network).__name__}, and not a classifier of pairs of texts.")
    return Entailment(name, network, tokenizer, _languages(name))


def _languages(name: str) -> frozenset[str]:
    """Those that the model's card states, as ISO 639 codes. With none stated, only English is trusted to it."""
    stated: Any = []
    with suppress(InputError), failure_reported("no card"):
        stated = (metadata_load(local_folder(name, ["README.md"]) / "README.md") or {}).get("language") or []
    codes = {str(code).lower().partition("-")[0] for code in (stated if isinstance(stated, list) else [stated])}
    known = frozenset(_identifier().labels)
    return known & codes or (known if "multilingual" in codes else frozenset({"en"}))


@cache
def _identifier() -> Any:
    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
