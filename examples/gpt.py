"""A small GPT with its own attention code. It learns to repeat the letters that come before a bar.

python examples/gpt.py
heedmap app --model gpt=examples/gpt.py:build
"""

import torch
from torch import nn

import heedmap

LETTERS = list("|abcdefgh")


class Block(nn.Module):
    def __init__(self, width, heads):
        super().__init__()
        self.heads = heads
        self.norm, self.qkv, self.out = nn.LayerNorm(width), nn.Linear(width, 3 * width), nn.Linear(width, width)
        self.mlp = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, 64), nn.GELU(), nn.Linear(64, width))

    def forward(self, states):  # [batch, position, width]
        query, key, value = self.qkv(self.norm(states)).unflatten(2, (3, self.heads, -1)).permute(2, 0, 3, 1, 4)
        mixed = nn.functional.scaled_dot_product_attention(query, key, value, is_causal=True)
        states = states + self.out(mixed.transpose(1, 2).flatten(2))
        return states + self.mlp(states)


class GPT(nn.Module):
    def __init__(self, width=32, longest=16):
        super().__init__()
        self.tokens, self.positions = nn.Embedding(len(LETTERS), width), nn.Embedding(longest, width)
        self.blocks = nn.Sequential(Block(width, heads=2), Block(width, heads=2))
        self.head = nn.Sequential(nn.LayerNorm(width), nn.Linear(width, len(LETTERS)))

    def forward(self, tokens):  # [batch, position]
        states = self.tokens(tokens) + self.positions(torch.arange(tokens.shape[1], device=tokens.device))
        return self.head(self.blocks(states))  # [batch, position, next letter]


def build(steps=150):
    torch.manual_seed(0)
    network = GPT()
    optimiser = torch.optim.Adam(network.parameters(), lr=5e-3)
    for _ in range(steps):
        letters = torch.randint(1, len(LETTERS), (32, 5))
        logits = network(torch.cat([letters, torch.zeros(32, 1, dtype=torch.long), letters[:, :-1]], dim=1))
        optimiser.zero_grad()
        nn.functional.cross_entropy(logits[:, 5:].transpose(1, 2), letters).backward()
        optimiser.step()
    return heedmap.wrap(network, example={"tokens": torch.tensor([[2, 1, 4, 7, 5, 0, 2, 1]])}, vocabulary=LETTERS)


if __name__ == "__main__":
    result = build().explain("faced|fa")
    print(result)
    print("Wrote", heedmap.export(result, "gpt.html"))
