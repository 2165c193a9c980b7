"""A translator written with stock nn.Transformer. It learns to turn English number words into French.

python examples/translator.py
heedmap app --model translator=examples/translator.py:build
"""

import torch
from torch import nn

import heedmap

ENGLISH = ["<pad>", "one", "two", "three", "four", "five", "six", "seven", "eight"]
FRENCH = ["<start>", "un", "deux", "trois", "quatre", "cinq", "six", "sept", "huit"]


class Translator(nn.Module):
    def __init__(self, width=32, longest=12):
        super().__init__()
        self.english = nn.Embedding(len(ENGLISH), width, padding_idx=0)
        self.french = nn.Embedding(len(FRENCH), width)
        self.positions = nn.Parameter(torch.randn(longest, width))
        self.transformer = nn.Transformer(width, 2, 1, 1, 64, dropout=0.0, batch_first=True)
        self.head = nn.Linear(width, len(FRENCH))

    def forward(self, source, target):  # [batch, word] each; the target is what has been written so far
        states = self.transformer(
            self.english(source) + self.positions[: source.shape[1]],
            self.french(target) + self.positions[: target.shape[1]],
            tgt_mask=nn.Transformer.generate_square_subsequent_mask(target.shape[1], target.device),
            src_key_padding_mask=source == 0,
            memory_key_padding_mask=source == 0,
        )
        return self.head(states)  # [batch, word, next word]


def build(steps=150):
    torch.manual_seed(0)
    network = Translator()
    optimiser = torch.optim.Adam(network.parameters(), lr=5e-3)
    for _ in range(steps):
        words = torch.randint(1, len(ENGLISH), (32, 6))
        logits = network(words, nn.functional.pad(words[:, :-1], (1, 0)))
        optimiser.zero_grad()
        nn.functional.cross_entropy(logits.transpose(1, 2), words).backward()
        optimiser.step()
    example = {"source": torch.tensor([[3, 1, 4, 8, 5]]), "target": torch.tensor([[0, 3, 1]])}
    return heedmap.wrap(network, example=example, vocabulary={"source": ENGLISH, "target": FRENCH})


if __name__ == "__main__":
    result = build().explain("two seven five one", "<start> deux")
    print(result)
    print("Wrote", heedmap.export(result, "translator.html"))
