"""LoRA adapters, merged into their base so that the result is a plain transformers model."""

import re
from pathlib import Path
from typing import Any

import peft
import safetensors.torch
import torch
import transformers
from peft.tuners.lora import LoraLayer
from torch import nn

from heedmap.attribution.errors import InputError
from heedmap.models.core.registry import ENCODER_DECODER, hub_task
from heedmap.models.core.weights import quantised_layers

# For these tasks an adapter may add a head that its base does not have.
_HEADS = {
    "SEQ_CLS": "ForSequenceClassification",
    "TOKEN_CLS": "ForTokenClassification",
    "QUESTION_ANS": "ForQuestionAnswering",
    "CAUSAL_LM": "ForCausalLM",
    "SEQ_2_SEQ_LM": ENCODER_DECODER,
}
_LABEL_LAYERS = (
    "classifier.weight",
    "classifier.out_proj.weight",
    "classification_head.out_proj.weight",
    "score.weight",
)
_WRAPPERS = re.compile(r"^base_model\.model\.|\.token_adapter|\.base_layer")  # what peft adds to a weight's name
# peft saves an embedding that was trained whole, or one that is tied, a second time under a name that it never loads.
_SECOND_COPIES = re.compile(r"\.modules_to_save\.|\.token_adapter\.trainable_tokens_delta$")


class Adapter:
    """An adapter's folder. `base` names its base model, and `shapes` has those of the weights that it brings."""

    def __init__(self, folder: Path, name: str) -> None:
        if not (folder / "adapter_model.safetensors").is_file():
            raise InputError(
                f"{name} has no safetensors weights, and Heedmap never unpickles. Convert it to safetensors."
            )
        self.folder, self.name = folder, name
        self.config: Any = peft.PeftConfig.from_pretrained(str(folder))
        if self.config.peft_type != peft.PeftType.LORA:
            raise InputError(
                f"{name} is a {peft.PeftType(self.config.peft_type).value} adapter, and Heedmap loads only LoRA ones."
            )
        if not self.config.base_model_name_or_path:
            raise InputError(
                f"{name} does not name its base model. Set base_model_name_or_path in adapter_config.json."
            )
        self.config.megatron_config = None  # it would name a module to import
        self.base = "@".join(filter(None, [self.config.base_model_name_or_path, self.config.revision]))
        weights = safetensors.torch.load_file(folder / "adapter_model.safetensors")
        self.shapes = {_WRAPPERS.sub("", key): weight.shape for key, weight in weights.items()}

    @property
    def head(self) -> str | None:
        """The architecture that it was trained in, if it states one that has a head."""
        # An adapter with no task type, as for images or masked words, names its model's class.
        architecture = _HEADS.get(self.config.task_type) or self._trained_class
        return architecture if hub_task(architecture, is_encoder_decoder=False) else None

    def config_from(self, base: Any) -> Any:
        """From the base's config, that of the model which the adapter was trained in, before any tokens were added."""
        labels = next((self.shapes[key][0] for key in _LABEL_LAYERS if key in self.shapes), None)
        if (self.folder / "config.json").is_file():  # it overrules the base's, as in the names of labels
            config = transformers.AutoConfig.from_pretrained(self.folder, trust_remote_code=False)
            if hasattr(base, "vocab_size"):
                config.vocab_size = base.vocab_size
        else:
            config = base
            is_same_head = (base.architectures or [""])[0].endswith(self.head or "") and labels == base.num_labels
            if labels and not is_same_head:  # what the base says of its own head is not true of this one
                config.id2label, config.problem_type = {index: f"LABEL_{index}" for index in range(labels)}, None
        config.num_labels = labels or config.num_labels
        if architecture := self.head or self._bare_architecture(config):
            config.architectures = [architecture]
        return config

    def merged_into(self, network: Any, reader: Any) -> Any:
        """`reader` is the tokenizer or the image processor."""
        is_resized = network.main_input_name == "input_ids" and self._resize_vocabulary(network, reader)
        model_class = peft.MODEL_TYPE_TO_PEFT_MODEL_MAPPING.get(self.config.task_type, peft.PeftModel)
        adapted = model_class(network, self.config)
        report = adapted.load_adapter(str(self.folder), "default", torch_device="cpu", strict_adapter_check="ignore")
        unused = [key for key in report.unexpected_keys if not _SECOND_COPIES.search(key)]
        for kind, keys in {"missing": report.missing_keys, "unexpected": unused}.items():
            if keys:
                raise ValueError(f"it does not fit its base model, with {kind} adapter keys such as {keys[0]}.")
        if quantised_layers(network):  # merging would round the adapter away, so it stays beside its layers
            return adapted.get_base_model()
        for layer in adapted.modules():
            # An embedding may be tied to the output layer, and merging into one would then change both.
            if isinstance(layer, LoraLayer) and isinstance(base := layer.get_base_layer(), nn.Linear | nn.Embedding):
                base.weight = nn.Parameter(base.weight.detach().clone())
        merged = adapted.merge_and_unload()
        if is_resized and any(table.weight.isnan().any() for table in _tables(merged)):
            raise InputError(
                f"{self.name} adds tokens to its base model, and lacks their trained vectors. "
                "Save it with save_embedding_layers=True."
            )
        return merged

    @property
    def _trained_class(self) -> str:
        return (self.config.auto_mapping or {}).get("base_model_class", "")

    def _bare_architecture(self, config: Any) -> str | None:
        """If it was trained with no head. Under a head, the names of the weights would begin with a prefix."""
        if self.config.task_type != "FEATURE_EXTRACTION" and not self._trained_class.endswith("Model"):
            return None
        bare = transformers.MODEL_MAPPING[type(config)]
        roots = {key.partition(".")[0] for key in self.shapes}
        if getattr(bare, "base_model_prefix", None) in roots:
            return None
        return "EncoderModel" if config.is_encoder_decoder and "decoder" not in roots else "Model"

    def _resize_vocabulary(self, network: Any, tokenizer: Any) -> bool:
        """To the size that it was trained with. New rows hold NaN, which shows any that the adapter does not fill."""
        tables, before = _tables(network), len(network.get_input_embeddings().weight)
        paths = [path for path, module in network.named_modules() if module in tables]
        saved = [self.shapes[key][0] for path in paths if (key := f"{path}.weight") in self.shapes]
        has_own_tokenizer = (self.folder / "tokenizer_config.json").is_file()
        size = saved[0] if saved else max(before, len(tokenizer) if has_own_tokenizer else 0)
        if size == before:
            return False
        network.resize_token_embeddings(size, mean_resizing=False)
        with torch.no_grad():
            for table in _tables(network):
                table.weight[before:] = torch.nan
        return True


def _tables(network: Any) -> list[Any]:
    """The layers that have a row for each token."""
    return [table for table in (network.get_input_embeddings(), network.get_output_embeddings()) if table is not None]
