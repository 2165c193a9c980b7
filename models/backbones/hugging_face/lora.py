"""LoRA adapters, merged into their base so that the result is a plain transformers model."""

from pathlib import Path
from typing import Any

import peft
import safetensors.torch
from peft.tuners.lora import LoraLayer
from torch import nn

from heedmap.attribution.errors import InputError

# For these tasks an adapter may add a head that its base does not have.
HEADS = {"SEQ_CLS": "ForSequenceClassification", "QUESTION_ANS": "ForQuestionAnswering", "CAUSAL_LM": "ForCausalLM"}
LABEL_LAYERS = (
    "classifier.weight",
    "classifier.out_proj.weight",
    "classification_head.out_proj.weight",
    "score.weight",
)


class Adapter:
    def __init__(self, folder: Path, name: str) -> None:
        if not (folder / "adapter_model.safetensors").is_file():
            raise InputError(
                f"{name} has no safetensors weights, and Heedmap never unpickles. Convert it to safetensors."
            )
        self.folder = folder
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
        self.shapes = {key.removeprefix("base_model.model."): weight.shape for key, weight in weights.items()}

    def describe_head(self, config: Any) -> None:
        """Change the base's `config` to that of the model which the adapter was trained in."""
        if architecture := HEADS.get(self.config.task_type):
            config.architectures = [architecture]
        if label_layer := next((key for key in LABEL_LAYERS if key in self.shapes), None):
            config.num_labels = self.shapes[label_layer][0]

    def merged_into(self, network: Any) -> Any:
        adapted = peft.PeftModel.from_pretrained(
            network, self.folder, config=self.config, torch_device="cpu", strict_adapter_check="error"
        )
        for layer in adapted.modules():
            # An embedding may be tied to the output layer, and merging into one would then change both.
            if isinstance(layer, LoraLayer) and isinstance(base := layer.get_base_layer(), nn.Linear | nn.Embedding):
                base.weight = nn.Parameter(base.weight.detach().clone())
        return adapted.merge_and_unload()
