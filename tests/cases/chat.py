"""Tiny chat models. They have no gradients to check, so they have tests of their own and no `CASES`."""

import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers

TEMPLATE = (
    "{% for message in messages %}<|start|>{{ message.role }}\n{{ message.content | trim }}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n{% endif %}"
)
# As agents' templates do, it lists the tools, writes calls, and keeps only the last turn's reasoning.
AGENT_TEMPLATE = (
    "{% if tools %}<|start|>tools\n{{ tools | tojson }}<|end|>\n{% endif %}"
    "{% for message in messages %}<|start|>{{ message.role }}\n"
    "{% if message.role == 'assistant' and loop.last %}<think>\n\n</think>\n\n{% endif %}"
    "{{ message.content.split('</think>')[-1] | trim }}"
    "{% for call in message.tool_calls %}<call={{ call.function.name }}>"
    "{% for name, value in call.function.arguments.items() %}<{{ name }}>{{ value | tojson }}{% endfor %}</call>"
    "{% endfor %}<|end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|start|>assistant\n"
    "{% if enable_thinking is false %}<think>\n\n</think>\n\n{% endif %}{% endif %}"
)
QUESTION = "Who built it?"
DOCUMENTS = ["It is old. Ada built it. It is red.", "Dogs bark. Cats nap.\n\nBees hum.", "Rain fell. It stopped."]
ANSWER = "Ada did. It is red."
SIZES = {"hidden_size": 16, "intermediate_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}


def chat_tokenizer(template=TEMPLATE):
    """Bytes, with a space joined to the letter after it, so that tokens straddle the edges of sentences."""
    merges = [("Ġ", letter) for letter in "ABCDIWbdior"]
    pieces = ["<|start|>", "<|end|>", *sorted(pre_tokenizers.ByteLevel.alphabet()), *map("".join, merges)]
    core = Tokenizer(models.BPE({piece: at for at, piece in enumerate(pieces)}, merges))
    core.pre_tokenizer, core.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    special = {"bos_token": "<|start|>", "eos_token": "<|end|>", "pad_token": "<|end|>"}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=core, chat_template=template, **special)


def tiny_chat(kind="llama", template=TEMPLATE, words=(), **changes):
    """A random network and its tokenizer."""
    tokenizer = chat_tokenizer(template)
    tokenizer.add_tokens(list(words))
    settings = {"num_key_value_heads": 2, "max_position_embeddings": 512, "initializer_range": 0.4, **SIZES, **changes}
    ids = {"vocab_size": len(tokenizer), "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 1}
    torch.manual_seed(0)
    network = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **settings, **ids))
    return network.eval(), tokenizer


def saved_chat(folder, **changes):
    for part in tiny_chat(**changes):
        part.save_pretrained(folder)
    return folder


def prompt_ids(model, messages, **settings):
    return model.tokenizer.apply_chat_template(messages, add_generation_prompt=True, **settings)["input_ids"]


def token_scores(model, messages, answer=ANSWER, **settings):
    """The log-probability of each of the answer's tokens, by the stock library."""
    prompt, own = prompt_ids(model, messages, **settings), model.tokenizer.encode(answer, add_special_tokens=False)
    with torch.no_grad():
        logits = model.network(torch.tensor([prompt + own])).logits[0, len(prompt) - 1 : -1]
    return logits.float().log_softmax(-1)[range(len(own)), own].numpy()
