"""A source and an output, ready for teacher-forced passes, with units removed or not."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import chain, compress
from math import ceil
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional

from heedmap.attribution import progress
from heedmap.attribution.kernels import SharedRows
from heedmap.attribution.maps import Axis
from heedmap.attribution.probe import Maps, Probe, Trace
from heedmap.attribution.problem import Gradients, Layout, PathPlan, Result, by_shape, rows_per_pass
from heedmap.models.backbones.base import DELETE, LAST_STATES, Generator
from heedmap.models.core.encoded import Encoded
from heedmap.models.networks.layers import CROSS, DECODER, ENCODER
from heedmap.models.networks.transformer import START
from heedmap.models.tasks.generate.schema import Seq2SeqInputs
from heedmap.models.text.attention import TransformerAttention
from heedmap.models.text.spans import LEVELS, Span
from heedmap.models.text.tokens import Level, Tokenised, axis_of, text_units, unit_spans

_STEPS_AT_ONCE = 8
_MOST_FROM_FIRST_PASS = 1024  # steps times positions; past it, passes of a few steps each are quicker and smaller


@dataclass(eq=False)
class EncodedGeneration(Encoded):
    """A source and an output. Its inputs are the source's vectors, then the prefix's unless that is held fixed.

    A pass gives each step's logits. Where removal deletes, the source is retyped and read again. The output keeps its
    very tokens, less those of its deleted words, and each step is read after what is left.
    """

    generator: Generator
    asked: Seq2SeqInputs
    level: Level
    baseline: str
    source: Tokenised
    output: Tokenised  # the one to explain: the model's own, or a forced one
    limit: int  # on the tokens that the model writes
    step: int | None  # one step to explain, or all of them
    reads_tokens = True

    def __post_init__(self) -> None:
        generator, source = self.generator, self.source
        generator.confirm(source)
        self.network, self.refusals = generator.network, generator.refusals
        self.steps: Sequence[int] = range(len(self.output)) if self.step is None else [self.step]
        self.labels = list(map(generator.label, self.output.ids))
        self._longest = max(self.limit, len(self.output))
        self._prefix = self.output.taking(range(self.steps[-1]))
        self._prefix_vectors = generator.embed(self._prefix)

        texts, scope = [source], "the source" if isinstance(self.level, str) else "the given spans"
        self.inputs = (generator.embed(source),)
        if self.asked.prefix == "attributed" and any(self._prefix.tokens):
            texts, scope = [source, self._prefix], "the source and the earlier output"
            self.inputs += (self._prefix_vectors,)
        self.deletes, self._stand_in = self.baseline == DELETE, generator.stand_in(self.baseline)
        self.baselines = tuple(map(partial(generator.baseline, self._stand_in), texts, self.inputs))
        self.baseline_name = f"{generator.baselines[self._stand_in]} of {scope}"

        layout = self._with_reaches(self._units(texts))
        self.layout = replace(layout, protected=[at for at, unit in enumerate(layout.units) if unit.kind == "prefix"])
        self.baselines = self.inputs_keeping(torch.zeros(1, len(layout), dtype=torch.bool, device=generator.device))
        self.attention = self._attention() if generator.has_maps else None
        floats = generator.floats_per_row(len(source) + len(self._prefix) + 1)
        floats += 3 * len(self.steps) * generator.vocabulary_size
        self.chunk = rows_per_pass(2 * floats, generator.device, most=128)

    def run(self, inputs: Sequence[Tensor], probe: Probe | None = None) -> Tensor:
        return self._run_at(self.steps, inputs, probe)

    def run_keeping(self, keep: Tensor, probe: Probe | None = None, steps: Sequence[int] | None = None) -> Tensor:
        """[batch, step, token], at the explained steps or at these. A probe needs every position, so has a stand-in."""
        generator, steps = self.generator, list(steps or self.steps)
        if probe or not self.deletes:
            return self._run_at(steps, self.inputs_keeping(keep), probe)
        # Deleted tokens of the output go to its end, where no step sees them, so that its rows stay equally long.
        kept = self._prefix_kept(keep)
        prefixes = self._prefix_vectors[0, (~kept).argsort(stable=True)]
        places = _kept_before(kept)[:, steps]  # [batch, step]: where each step is now read

        intact = keep.cumprod(dim=1).sum(dim=1)  # [batch]: the units before the first that is deleted

        def run(rows: list[int], sources: list[Tokenised]) -> list[Tensor]:
            distinct = list(dict.fromkeys(sources))
            memory = generator.encode(sources[0], torch.cat([generator.embed(one) for one in distinct]), None)
            memory = memory[list(map(distinct.index, sources))]
            read, own = places[rows].unique(return_inverse=True)  # the places of any row, and each row's among them
            with SharedRows(len(rows), int(intact[rows].argmax())):
                found = generator.decode(
                    sources[0], self._prefix, memory, prefixes[rows, : int(read[-1])], None, read.tolist()
                )
            return [logits[among] for logits, among in zip(found, own, strict=True)]

        return torch.stack(self._by_frame(run, keep))

    def adjusted_keeping(self, keep: Tensor, logits: Tensor, steps: Sequence[int]) -> Tensor:
        """These rows' logits after the model's generation settings. A penalty on repeats reads only what is left."""
        if not self._is_adjusted:
            return logits
        if not self.deletes:
            return self.generator.adjusted(self.source, self.output, logits, steps, self._longest)
        kept, rows = self._prefix_kept(keep), []
        places = _kept_before(kept)[:, list(steps)].tolist()
        for row, source in enumerate(self._sources(keep)):
            prefix = self._prefix.taking(kept[row].nonzero().flatten().tolist())
            rows.append(self.generator.adjusted(source, prefix, logits[row, None], places[row], self._longest))
        return torch.cat(rows)

    def written_keeping(self, keep: Tensor, probe: Probe | None = None) -> list[list[int]]:
        """What the model writes afresh from what is left of the source."""
        generator = self.generator
        if probe or not self.deletes:
            ids = self.source.codes[:, 0].to(keep.device).expand(len(keep), -1)
            if (stand_in := generator.baseline_token(self._stand_in)) is not None:
                ids = ids.where(self.positions_kept(keep)[:, : ids.shape[1]], stand_in)  # for a penalty on repeats
            return generator.generate(ids, self.inputs_keeping(keep)[0], self.limit, probe)

        def write(_rows: list[int], sources: list[Tokenised]) -> list[list[int]]:
            ids, vectors = torch.tensor([one.ids for one in sources]), torch.cat([*map(generator.embed, sources)])
            return generator.generate(ids, vectors, self.limit)

        return self._by_frame(write, keep)

    def run_everywhere(self, probe: Probe) -> Tensor:
        """The real input's logits at every position of the decoder. Steps below 0 are a language model's prompt."""
        first = 0 if self.generator.has_encoder else 1 - len(self.source)
        return self._run_at(range(first, self.steps[-1] + 1), self.inputs, probe)

    @torch.no_grad()
    def would_write(self, logits: Tensor) -> bool:
        """Whether the output is the model's own, which one pass shows with no writing. `logits` are the steps' own."""
        output, steps = self.output, range(len(self.output))
        if len(output) > self.limit or not (len(output) == self.limit or self.generator.is_end(output.ids[-1])):
            return False
        if self.step is not None:
            whole = replace(self, step=None)
            logits = whole.run(whole.inputs)
        adjusted = self.generator.adjusted(self.source, output, logits, steps, self.limit)
        return adjusted[0].argmax(dim=-1).tolist() == output.ids

    def on(self, network: nn.Module) -> Self:
        return replace(self, generator=self.generator.on(network))

    def path(self, maps: Maps) -> PathPlan:
        return self.generator.path

    def gradients(self, first: Trace[Self], readout: Any) -> Gradients:
        """The encoder runs once, and a few steps at a time share one backward pass and skip the later positions."""
        steps = self.steps
        is_small = len(steps) * (len(self.source) + steps[-1]) <= _MOST_FROM_FIRST_PASS

        def gradients(inputs: tuple[Tensor, ...], targets: Sequence[int]) -> Iterator[tuple[Tensor, ...]]:
            is_every_step = len(targets) == len(steps)
            if inputs is self.inputs and is_every_step and is_small and first.values:
                yield _each_step_alone(readout.score(first.output), first.values[LAST_STATES], first.inputs)
                return
            leaves = tuple(x.detach().requires_grad_() for x in inputs)
            # A probe unfuses the attention, whose fused kernel cannot batch its backward pass.
            memory = self.generator.encode(self.source, leaves[0], Probe({}))
            groups = ceil(len(targets) / _STEPS_AT_ONCE)
            for group in range(groups):
                if len(inputs[0]) == 1 and is_every_step and groups > 4:
                    progress.report("Taking gradients", group, groups)
                some, probe = targets[group * len(targets) // groups : (group + 1) * len(targets) // groups], Probe()
                logits = self._decode(memory, leaves, probe, [steps[target] for target in some])
                yield _each_step_alone(readout.score(logits, some), probe.values[LAST_STATES], leaves)

        return gradients

    def _run_at(self, steps: Sequence[int], inputs: Sequence[Tensor], probe: Probe | None) -> Tensor:
        return self._decode(self.generator.encode(self.source, inputs[0], probe), inputs, probe, steps)

    def _decode(self, memory: Tensor, inputs: Sequence[Tensor], probe: Probe | None, steps: Sequence[int]) -> Tensor:
        prefix = inputs[1] if len(inputs) > 1 else self._prefix_vectors.expand(len(memory), -1, -1)
        return self.generator.decode(self.source, self._prefix, memory, prefix[:, : max(steps)], probe, steps)

    @cached_property
    def _is_adjusted(self) -> bool:
        """Whether the model has any generation setting that changes logits."""
        logits = self.inputs[0].new_zeros(1, 1, self.generator.vocabulary_size)
        return self.generator.adjusted(self.source, self.output, logits, [0], self._longest) is not logits

    @cached_property
    def _spans(self) -> list[list[Span]]:
        """The characters of each of the source's units, which come before the prefix's."""
        source = self.source
        if self._is_by_symbol:
            return [[(token.start, token.end)] for token in source.tokens if token]
        return unit_spans(source, text_units(source.texts, source.tokens, self.level))

    @property
    def _is_by_symbol(self) -> bool:
        """Symbols make no words or sentences."""
        return self.generator.symbols_are_units and self.level in LEVELS

    def _sources(self, keep: Tensor) -> list[Tokenised]:
        """Each row's source, retyped. Rows with the same text share one object."""
        cuts = [tuple(chain(*compress(self._spans, gone))) for gone in (~keep).tolist()]
        read = {cut: self.generator.source_without(self.source, cut, self._longest) for cut in set(cuts)}
        return [read[cut] for cut in cuts]

    def _by_frame(self, run: Callable[[list[int], list[Tokenised]], list[Result]], keep: Tensor) -> list[Result]:
        """`run` takes rows and their sources, together where they have the same length and special tokens."""
        sources = self._sources(keep)
        frames = (tuple(source.codes[:, 0].masked_fill(source.is_word, -1).tolist()) for source in sources)
        return by_shape(lambda rows: run(rows, [sources[row] for row in rows]), frames)

    def _prefix_kept(self, keep: Tensor) -> Tensor:
        """[batch, position]. A prefix that is held fixed has no units, and all of it stays."""
        kept = self.positions_kept(keep)[:, len(self.source) :]
        return functional.pad(kept, (0, len(self._prefix) - kept.shape[1]), value=True)

    def _units(self, texts: Sequence[Tokenised]) -> Layout:
        strings = {kind: string for text in texts for kind, string in text.texts.items()}
        tokens = [token for text in texts for token in text.tokens]
        if not self._is_by_symbol:
            return text_units(strings, tokens, self.level)
        is_symbol = torch.cat([text.is_word for text in texts])
        units = [token.unit(strings[token.kind]) for token in tokens if token]
        return Layout(units, torch.where(is_symbol, is_symbol.cumsum(0) - 1, -1), nouns="symbols")

    def _with_reaches(self, layout: Layout) -> Layout:
        """A unit reaches a target if any of its tokens comes before that step."""
        owners = layout.owners
        written_at = torch.arange(len(owners)) - len(self.source)
        first = torch.full((len(layout) + 1,), len(owners)).scatter_reduce(0, owners + 1, written_at, "amin")[1:]
        parts = None if layout.parts is None else self._with_reaches(layout.parts)
        return replace(layout, parts=parts, reaches=first[:, None] < torch.tensor(self.steps))

    def _attention(self) -> TransformerAttention:
        generator, source, owners = self.generator, self.source, self.layout.owners.tolist()
        if generator.symbols_are_units:  # the user's own spelling, and not "<unk>"
            read = axis_of("Source", source, owners[: len(source)])
        else:
            read = Axis("Source", list(map(generator.label, source.ids)), owners[: len(source)])
        labels = self.labels[: len(self._prefix) + 1]
        units = owners[len(source) :]
        units += [-1] * (len(labels) - len(units))  # the last step's token is no input, nor is a prefix held fixed
        if generator.has_encoder:
            written = Axis("Output being written", labels, units)
            earlier = Axis("Output so far", [START, *labels[:-1]], [-1, *units[:-1]])
        else:
            written = earlier = Axis("Text so far", [*read.labels, *labels[:-1]], [*read.units, *units[:-1]])
        axes = {CROSS: (written, read), ENCODER: (read, read), DECODER: (written, earlier)}
        return TransformerAttention(axes, len(owners), decoder_from=len(source), all_layers=True)


def _kept_before(kept: Tensor) -> Tensor:
    """[batch, step]: how many of the prefix's tokens are left before each step."""
    return functional.pad(kept.cumsum(dim=1), (1, 0))


def _each_step_alone(scores: Tensor, states: Tensor, leaves: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """For each input, [target, batch, position, width], from `scores` and the last `states` [batch, target, width].

    A step's score depends on its own state alone, so the wide vocabulary layer is differentiated once for all.
    """
    (at_states,) = torch.autograd.grad(scores.sum(), states, retain_graph=True)
    alone = torch.eye(states.shape[1], dtype=states.dtype, device=states.device)[:, None, :, None] * at_states
    return torch.vmap(lambda gradient: torch.autograd.grad(states, leaves, gradient, retain_graph=True))(alone)
