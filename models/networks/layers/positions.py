"""Sinusoidal position signals (Vaswani et al. 2017)."""

import math

import torch
from torch import Tensor


def with_positions(states: Tensor) -> Tensor:  # [batch, position, width]
    length, width = states.shape[-2:]
    exact = torch.promote_types(states.dtype, torch.float32)
    channel = torch.arange(width, device=states.device, dtype=exact)
    rates = torch.exp(-math.log(10_000) * (channel - channel % 2) / width)  # [width]
    angles = torch.arange(length, device=states.device, dtype=exact)[:, None] * rates  # [position, width]
    return states + torch.where(channel % 2 == 0, angles.sin(), angles.cos()).to(states.dtype)
