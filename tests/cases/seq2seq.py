"""Tiny generators, built from configs: ours, two encoder-decoders and a language model, on three kinds of tokenizer."""

import string

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

import heedmap
from heedmap.models.backbones.transformer import SymbolGenerator
from heedmap.models.data.pairs import Pair, Split
from heedmap.models.networks.sizes import Sizes
from heedmap.models.tasks.generate.model import Seq2SeqModel
from heedmap.models.training.seq2seq import untrained
from heedmap.models.training.settings import TransformerSettings

SOURCE, OUTPUT = "The old bridge opened today.", "die alte Bahn"
WORDS = ["The", "old", "bridge", "open", "today", "die", "alte", "Bahn", "sie", "er"]
ENDINGS = ["ed", ".", *string.ascii_letters]


def ours(**sizes):
    sizes = Sizes(**{"width": 16, "heads": 2, "feed_forward": 16} | sizes)
    model = untrained(Split([Pair("knight", "N AY1 T"), Pair("dough", "D OW1")]), TransformerSettings(sizes=sizes))
    model.network.eval().requires_grad_(False)
    return Seq2SeqModel("tiny-transformer", SymbolGenerator(model))


def sentencepiece():
    pieces = ["<pad>", "</s>", "<unk>", "<extra_id_0>", "▁", *(f"▁{word}" for word in WORDS), *ENDINGS]
    core = Tokenizer(models.Unigram([(piece, -1.0) for piece in pieces], unk_id=2))
    core.pre_tokenizer, core.decoder = pre_tokenizers.Metaspace(), decoders.Metaspace()
    core.post_processor = processors.TemplateProcessing(single="$A </s>", special_tokens=[("</s>", 1)])
    core.add_special_tokens(["<extra_id_0>"])
    return _tokenizer(core, pad="<pad>", eos="</s>", unk="<unk>")


def wordpiece():
    pieces = ["[PAD]", "[SEP]", "[UNK]", "[MASK]", *WORDS, *ENDINGS[1:], *(f"##{ending}" for ending in ENDINGS)]
    core = Tokenizer(models.WordPiece({piece: at for at, piece in enumerate(pieces)}, unk_token="[UNK]"))
    core.pre_tokenizer, core.decoder = pre_tokenizers.BertPreTokenizer(), decoders.WordPiece()
    core.post_processor = processors.TemplateProcessing(single="$A [SEP]", special_tokens=[("[SEP]", 1)])
    return _tokenizer(core, pad="[PAD]", eos="[SEP]", unk="[UNK]", mask="[MASK]")


def byte_bpe(framed=True):
    """`framed` puts <s> and </s> around each text, as BART's does."""
    words = ["The", "ed", *(f"Ġ{word}" for word in WORDS)]
    merges = list(dict.fromkeys((word[:end], word[end]) for word in words for end in range(1, len(word))))
    merges.sort(key=lambda merge: not merge[0].startswith("Ġ"))
    pieces = ["<s>", "<pad>", "</s>", "<mask>", *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    core = Tokenizer(models.BPE({piece: at for at, piece in enumerate(pieces)}, merges))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    if not framed:
        return _tokenizer(core, eos="</s>", unk="</s>")
    core.post_processor = processors.RobertaProcessing(("</s>", 2), ("<s>", 0), add_prefix_space=False)
    return _tokenizer(core, bos="<s>", pad="<pad>", eos="</s>", mask="<mask>")


def t5(tokenizer=None):
    tokenizer = tokenizer or sentencepiece()
    sizes = {"d_model": 16, "d_kv": 8, "d_ff": 16, "num_layers": 2, "num_heads": 2}
    config = transformers.T5Config(
        vocab_size=len(tokenizer), decoder_start_token_id=0, feed_forward_proj="gated-gelu", **sizes
    )
    return _task(transformers.T5ForConditionalGeneration, config, tokenizer, "tiny-t5")


def bart(kind=transformers.BartForConditionalGeneration, **changes):
    tokenizer = byte_bpe()
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 16}
    settings = {f"{side}_{name}": size for side in ("encoder", "decoder") for name, size in sizes.items()}
    settings |= {"d_model": 16, "max_position_embeddings": 40, "init_std": 0.3, "scale_embedding": True}
    settings |= {"pad_token_id": 1, "eos_token_id": 2, "decoder_start_token_id": 2, "forced_eos_token_id": 2}
    return _task(kind, kind.config_class(vocab_size=len(tokenizer), **settings | changes), tokenizer, "tiny-bart")


def gpt2():
    tokenizer = byte_bpe(framed=False)
    sizes = {"n_embd": 16, "n_layer": 2, "n_head": 2, "n_positions": 40, "initializer_range": 0.2}
    config = transformers.GPT2Config(vocab_size=len(tokenizer), bos_token_id=2, eos_token_id=2, **sizes)
    return _task(transformers.GPT2LMHeadModel, config, tokenizer, "tiny-gpt2")


def llama():
    """With rotary positions, RMS norm and two query heads to each key head."""
    tokenizer = byte_bpe(framed=False)
    sizes = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 2, "initializer_range": 0.2}
    heads = {"num_attention_heads": 4, "num_key_value_heads": 2}
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), bos_token_id=2, eos_token_id=2, **sizes, **heads)
    return _task(transformers.LlamaForCausalLM, config, tokenizer, "tiny-llama")


def _tokenizer(core, **specials):
    named = {f"{name}_token": token for name, token in specials.items()}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, **named)


def _task(kind, config, tokenizer, name):
    torch.manual_seed(0)
    return heedmap.wrap(kind(config).eval().requires_grad_(False), tokenizer, name=name)


CASES = {
    "transformer": lambda: (ours(), {"source": "knight", "output": "N AY1 T", "max_tokens": 4}),
    "t5": lambda: (t5(), {"source": SOURCE, "output": OUTPUT, "max_tokens": 3}),
    "bart-contrast": lambda: (bart(), {"source": SOURCE, "output": "die alte", "token": "alte", "contrast": "sie"}),
    "bart-against": lambda: (bart(), {"source": SOURCE, "output": OUTPUT, "against": "sie er"}),
    "gpt2": lambda: (gpt2(), {"source": SOURCE, "output": "die alte", "max_tokens": 3}),
    "llama": lambda: (llama(), {"source": SOURCE, "output": "die alte", "max_tokens": 3, "baseline": "mean"}),
}
