import torch
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from transformers import BertConfig, BertForSequenceClassification, PreTrainedTokenizerFast

import heedmap

TEXT = "the film was warm and clever, though slow at the start"
SPECIAL = {"pad_token": "[PAD]", "unk_token": "[UNK]", "cls_token": "[CLS]", "sep_token": "[SEP]"}
SPECIAL["mask_token"] = "[MASK]"


def tiny_classifier(num_labels=3, **changes):
    """A random BERT with three labels, and its tokenizer."""
    words = [*SPECIAL.values(), *sorted(set(TEXT.replace(",", " ,").split()) - {"clever"}), "cle", "##ver"]
    core = Tokenizer(models.WordPiece({word: at for at, word in enumerate(words)}, unk_token="[UNK]"))
    core.pre_tokenizer = pre_tokenizers.BertPreTokenizer()
    core.post_processor = processors.TemplateProcessing(
        "[CLS] $A [SEP]", "[CLS] $A [SEP] $B:1 [SEP]:1", special_tokens=[("[CLS]", 2), ("[SEP]", 3)]
    )
    sizes = {"hidden_size": 16, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 32}
    config = BertConfig(
        vocab_size=len(words),
        num_labels=num_labels,
        initializer_range=0.3,
        max_position_embeddings=64,
        **sizes,
        **changes,
    )
    torch.manual_seed(0)
    return BertForSequenceClassification(config), PreTrainedTokenizerFast(tokenizer_object=core, **SPECIAL)


CASES = {
    "bert": lambda: (heedmap.wrap(*tiny_classifier()), {"text": TEXT}),
    "pair-value": lambda: (heedmap.wrap(*tiny_classifier(1)), {"text": "the film", "text_pair": "warm and slow"}),
}
