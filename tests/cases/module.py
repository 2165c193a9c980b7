import torch
from torch import nn

import heedmap
from examples.sensors import SensorClassifier


class Seq2Seq(nn.Module):
    """Time comes first, the masks are arguments, and source and target share one embedding."""

    def __init__(self):
        super().__init__()
        self.embedding, self.positions = nn.Embedding(12, 8, padding_idx=0), nn.Parameter(torch.randn(20, 1, 8))
        self.transformer = nn.Transformer(8, 2, 2, 2, 16, dropout=0.3, activation="gelu")
        self.head = nn.Linear(8, 12)

    def forward(self, src, tgt, tgt_mask, src_key_padding_mask=None):
        source, target = (self.embedding(ids) * 2 + self.positions[: len(ids)] for ids in (src, tgt))
        padding = {"src_key_padding_mask": src_key_padding_mask, "memory_key_padding_mask": src_key_padding_mask}
        return self.head(self.transformer(source, target, tgt_mask=tgt_mask, **padding))


class Packed(nn.Module):
    """Wherever the network is, torch wants the lengths on the CPU."""

    def __init__(self):
        super().__init__()
        self.embedding, self.gru = nn.Embedding(9, 4, padding_idx=0), nn.GRU(4, 3, batch_first=True)

    def forward(self, tokens, lengths):
        packed = nn.utils.rnn.pack_padded_sequence(self.embedding(tokens), lengths, True, enforce_sorted=False)
        return self.gru(packed)[1][0]


def seq2seq_inputs(source=(3, 4, 5, 6, 0), target=(1, 7, 8, 9, 10)):
    src, tgt = torch.tensor(source)[:, None], torch.tensor(target)[:, None]
    causal = nn.Transformer.generate_square_subsequent_mask(len(target))
    return {"src": src, "tgt": tgt, "tgt_mask": causal, "src_key_padding_mask": src.T == 0}


def transformer():
    torch.manual_seed(0)
    return heedmap.wrap(Seq2Seq(), example=seq2seq_inputs()), seq2seq_inputs()


def sensors():
    torch.manual_seed(0)
    network, inputs = SensorClassifier(8), {"readings": torch.randn(1, 6, 4)}
    for layer in network.encoder.layers:
        layer.activation, layer.activation_relu_or_gelu = nn.functional.gelu, 2  # smooth, for finite differences
    return heedmap.wrap(network, example=inputs, returns="logits"), inputs


CASES = {"transformer": transformer, "sensors": sensors}
