"""Graph attention (Velickovic et al. 2018) on an adjacency matrix: the readable definition of PyG's `GATConv`."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from heedmap.models.networks.layers.attention import masked_softmax


class DenseGraphAttention(nn.Module):
    """Memory grows with the square of the nodes, so the network itself uses `GATConv`."""

    def __init__(self, features: int, width: int, heads: int = 1, dropout: float = 0.0, *, last: bool = False) -> None:
        super().__init__()
        self.project = nn.Linear(features, heads * width, bias=False)
        self.attend = nn.Parameter(nn.init.xavier_uniform_(torch.empty(heads, 2 * width)))
        self.dropout = nn.Dropout(dropout)
        self.activation = nn.Identity() if last else nn.ELU()

    def forward(self, x: Tensor, adjacency: Tensor) -> tuple[Tensor, Tensor]:
        """`adjacency[i, j]` is True where i listens to j, itself included. Gives the new states and the weights."""
        h = self.project(x).unflatten(-1, (len(self.attend), -1)).transpose(0, 1)  # [head, node, width]
        own, other = self.attend[..., None].chunk(2, dim=1)  # a . [h_i; h_j] is own . h_i + other . h_j
        logits = functional.leaky_relu(h @ own + (h @ other).transpose(1, 2), 0.2)  # [head, i, j]
        weights = masked_softmax(logits, adjacency)  # [head, i, j]
        states = (self.dropout(weights) @ h).transpose(0, 1).flatten(1)  # [node, head * width]
        return self.activation(states), weights
