"""Which words decided a text's label."""

from collections.abc import Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import asdict, dataclass, replace
from typing import Any

import torch
from torch import Tensor

from heedmap.attribution.errors import InputError
from heedmap.attribution.maps import AttentionMaps, Axis
from heedmap.attribution.problem import Case, Head, Heads, Outcome, PathPlan, Problem, Trace
from heedmap.attribution.units import Target
from heedmap.models.backbones.hugging_face import encoder as hub_encoder
from heedmap.models.backbones.hugging_face.attention import heedmap_attention
from heedmap.models.networks.layers.attention import Tap, through_residual
from heedmap.models.task import Task, scrambled_copy
from heedmap.models.text.units import Token, require_text, text_units

MAX_CHARACTERS = 100_000
MAPS = "Self-attention"
PATH = PathPlan(cuts=(0.0, 0.5, 1.0), points=4, budget=256)


@dataclass(frozen=True)
class Classification:
    label: str
    index: int
    probability: float


@dataclass(frozen=True, eq=False)
class _Encoded:
    vectors: Tensor  # [1, position, width]
    extras: Mapping[str, Tensor]
    tokens: list[Token | None]
    labels: list[str]


class ClassifyTask(Task[Classification]):
    task = "classify"
    baselines = hub_encoder.BASELINES

    def __init__(self, name: str, network: Any, tokenizer: Any) -> None:
        super().__init__(name, network)
        self.tokenizer = tokenizer
        self.has_maps = True
        config = network.config
        self.labels: list[str] = [str(config.id2label[index]) for index in range(config.num_labels)]
        # One output, or several that do not compete, are each a log-odds already.
        self._independent = config.num_labels == 1 or config.problem_type == "multi_label_classification"

    def _prepared(self) -> AbstractContextManager[object]:
        return heedmap_attention(self.network)

    def _predict(self, *, text: str) -> Classification:
        encoded = self._encode(text)
        return self._classification(self._log_odds(self.network, encoded.vectors, encoded)[0])

    def _problem(self, *, text: str, label: str | None = None, units: str = "words", baseline: str = "mask") -> Problem:
        encoded = self._encode(text)
        layout = text_units({"text": text}, encoded.tokens, units)
        leaf, tap = encoded.vectors.detach().requires_grad_(), Tap()
        log_odds = self._log_odds(self.network, leaf, encoded, tap)[0]
        prediction = self._classification(log_odds.detach())
        index = prediction.index if label is None else self._index_of(label)
        is_word = (layout.owners >= 0).to(self.device)[None, :, None]

        def standing_in(choice: str) -> Tensor:
            return torch.where(
                is_word, hub_encoder.baseline_vector(self.network, self.tokenizer, choice), leaf.detach()
            )

        def removed(keep: Tensor) -> Tensor:
            return torch.where(plain.positions_kept(keep)[..., None], encoded.vectors, hidden)

        def headless(keep: Tensor) -> Tensor:
            return self._log_odds(self.network, encoded.vectors.expand(len(keep), -1, -1), encoded, Tap(keep))

        def outcomes(rows: Tensor) -> list[Outcome]:
            found = map(self._classification, rows.cpu())
            return [Outcome(f"{one.label} ({one.probability:.0%})", one.index == prediction.index) for one in found]

        def on(network: Any, traced: Trace | None = None) -> Problem:
            def run(vectors: Tensor, tap: Tap | None = None) -> Tensor:
                return self._log_odds(network, vectors, encoded, tap)[:, index, None]

            if traced is None:
                own_leaf, own_tap = encoded.vectors.detach().requires_grad_(), Tap()
                with torch.enable_grad():
                    traced = Trace((own_leaf,), run(own_leaf, own_tap)[0], own_tap.maps)
            axis = Axis("Text", encoded.labels, layout.owners.tolist())
            return replace(
                plain,
                score=run,
                score_without=lambda keep: run(removed(keep)),
                attention=_SelfAttention(traced, axis) if self.has_maps else None,
            )

        hidden = standing_in("mask")
        probabilities = dict(zip(self.labels, log_odds.detach().sigmoid().tolist(), strict=True))
        plain = Problem(
            inputs=(encoded.vectors,),
            baselines=(standing_in(baseline),),
            score=lambda vectors: self._log_odds(self.network, vectors, encoded)[:, index, None],
            units=layout.units,
            owners=layout.owners,
            parts=layout.parts,
            targets=[Target(self.labels[index], "log_odds")],
            baseline_name=self.baselines[baseline],
            chunk=hub_encoder.chunk_for(self.network, len(encoded.tokens)),
            path=PATH,
            case=Case(
                {"text": text},
                asdict(prediction),
                {"probabilities": probabilities},
                {"label": self.labels[index], "units": units, "baseline": baseline},
            ),
        )
        names = [Head(MAPS, layer, head) for layer, maps in enumerate(tap.maps) for head in range(maps.shape[1])]
        heads = Heads(names, lambda keep: headless(keep)[:, index, None], lambda keep: outcomes(headless(keep)))
        return replace(
            on(self.network, Trace((leaf,), log_odds[index, None], tap.maps)),
            predict_without=lambda keep: outcomes(self._log_odds(self.network, removed(keep), encoded)),
            heads=heads if names else None,
            scrambled=lambda seed: on(scrambled_copy(self.network, seed)),
        )

    def _encode(self, text: str) -> _Encoded:
        require_text("text", text, MAX_CHARACTERS)
        settings = {"return_offsets_mapping": True, "return_special_tokens_mask": True, "split_special_tokens": True}
        found = dict(self.tokenizer(text, verbose=False, **settings))
        ids, offsets, special = map(found.pop, ("input_ids", "offset_mapping", "special_tokens_mask"))
        if len(ids) > (limit := hub_encoder.token_limit(self.network, self.tokenizer)):
            raise InputError(f"The text has {len(ids):,} tokens, and {self.name} reads at most {limit:,}. Shorten it.")
        if all(special):
            raise InputError(f"The text has no characters that {self.name} can read. Type some words.")
        tokens = [
            None if added else Token("text", start, end, token == self.tokenizer.unk_token_id)
            for token, (start, end), added in zip(ids, offsets, special, strict=True)
        ]
        names = self.tokenizer.convert_ids_to_tokens(ids)
        labels = [text[one.start : one.end] if one else name for one, name in zip(tokens, names, strict=True)]
        vectors = self.network.get_input_embeddings()(torch.tensor([ids], device=self.device))  # type: ignore[operator]
        extras = {name: torch.tensor([values], device=self.device) for name, values in found.items()}
        return _Encoded(vectors.detach(), extras, tokens, labels)

    def _log_odds(self, network: Any, vectors: Tensor, encoded: _Encoded, tap: Tap | None = None) -> Tensor:
        """[batch, class]: each class against all the others."""
        logits = hub_encoder.run_vectors(network, vectors, encoded.extras, tap).logits
        if self._independent:
            return logits
        itself = torch.eye(logits.shape[1], dtype=torch.bool, device=logits.device)
        return logits - logits[:, None].masked_fill(itself, -torch.inf).logsumexp(dim=-1)

    def _classification(self, log_odds: Tensor) -> Classification:
        index = int(log_odds.argmax())
        return Classification(self.labels[index], index, log_odds[index].sigmoid().item())

    def _index_of(self, label: object) -> int:
        for spell in (str, str.casefold):
            if (wanted := spell(str(label).strip())) in (known := [spell(one) for one in self.labels]):
                return known.index(wanted)
        raise InputError(f"{self.name} has no label {label!r}. Choose one of: {', '.join(self.labels[:20])}.")


@dataclass(frozen=True, eq=False)
class _SelfAttention:
    """An encoder is read at its first position. A decoder, whose first position sees only itself, at its last."""

    traced: Trace
    axis: Axis
    head_axis = 1

    def trace(self) -> Trace:
        return self.traced

    def direct(self, mixed: Sequence[Tensor], target: int) -> Tensor:
        return mixed[-1][0, self._place()]

    def chain(self, mixed: Sequence[Tensor], target: int) -> Tensor:
        flow = torch.zeros_like(mixed[0][0, 0])
        flow[self._place()] = 1
        for weights in reversed(mixed):
            flow = through_residual(flow, weights[0])
        return flow

    def records(self) -> list[AttentionMaps]:
        weights = [maps[0].detach().cpu().numpy() for maps in self.traced.maps]
        layers = [f"Layer {at + 1}" for at in range(len(weights))]
        return [AttentionMaps.of(MAPS, layers, self.axis, self.axis, weights)]

    def _place(self) -> int:
        return 0 if self.traced.maps[0][0, :, 0, 1:].any() else -1
