"""QANet's sizes and training settings, and the named sets of them."""

from dataclasses import dataclass
from typing import Annotated

from heedmap.models.networks.qanet.config import QANetConfig
from heedmap.models.settings import Count, Seed, Share, between


@dataclass(frozen=True, kw_only=True)
class QANetSettings:
    network: QANetConfig
    vectors: str = "sentence-transformers/all-MiniLM-L6-v2"  # the uncased BERT whose word vectors are used
    teacher: str = "distilbert/distilbert-base-cased-distilled-squad"
    epochs: Count = 30
    batch: Count = 32
    learning_rate: Share = 1e-3
    final_rate: Share = 1.0  # the share of the learning rate that is left at the end
    warm_up: Count = 1000  # steps
    momentum: Annotated[float, between(0, 0.9999)] = 0.8
    muon: bool = False  # train the matrices with Muon, which needs fewer steps than Adam
    bfloat16: bool = False  # mixed precision on the CPU too, which pays only where the processor has it
    l2: Share = 3e-7
    weight_decay: Share = 0.0  # decoupled, as in AdamW
    averaging: Share = 0.9999  # the decay of the moving average of the weights, which is what is saved
    hidden_words: Share = 0.03  # the share hidden in most examples; a few examples lose far more
    wrong_passages: Share = 0.1  # the share of questions also shown a passage without their answer
    cropped_share: Share = 0.0  # of the schedule, from its start, in which passages are cut short; a CPU gains most
    crop: Count = 64  # their length in word pieces
    distillation: Share = 0.0  # the weight of the teacher's soft labels in the loss
    taught_length: Count = 100_000  # characters of question and passage; the teacher is not asked about longer ones
    temperature: Annotated[float, between(1, 100)] = 2.0
    validation: Share = 0.06  # the share of questions held out, in whole articles
    seed: Seed = 0


PRESETS = {
    "small": QANetSettings(
        network=QANetConfig(
            word_width=192,
            character_width=16,
            spelling_width=48,
            spelling_kernel=3,
            width=96,
            heads=4,
            model_blocks=2,
            match_features=True,
            dropout=0.15,
            word_dropout=0.2,
            window=320,
        ),
        epochs=13,
        batch=32,
        learning_rate=3e-3,
        final_rate=0.05,
        warm_up=150,
        momentum=0.9,
        l2=0.0,
        weight_decay=0.15,
        averaging=0.998,
        cropped_share=0.09,
        distillation=0.6,
        muon=True,
    ),
    "reference": QANetSettings(network=QANetConfig()),
}
