"""A Hugging Face encoder-decoder or language model. It writes by `generate`, and is scored by teacher forcing."""

import copy
import os.path
from collections.abc import Callable, Sequence
from contextlib import nullcontext
from dataclasses import replace
from itertools import repeat
from typing import Any

import torch
from torch import Tensor, nn
from transformers.modeling_outputs import BaseModelOutput

from heedmap.attribution import progress
from heedmap.attribution.errors import InputError
from heedmap.attribution.probe import Probe
from heedmap.attribution.problem import PathPlan
from heedmap.models.backbones.base import ALTERNATIVES, LAST_STATES, Generator, with_deletion
from heedmap.models.backbones.hugging_face import tokens
from heedmap.models.backbones.hugging_face.backbone import HubBackbone, in_this_thread
from heedmap.models.backbones.hugging_face.model import Observer, quietly
from heedmap.models.core.device import precise
from heedmap.models.core.lock import frozen
from heedmap.models.networks.layers import DECODER
from heedmap.models.text.spans import Span, retyped, word_follows_word, word_spans
from heedmap.models.text.tokens import Tokenised

_MOST_OUTPUT_TOKENS = 512
# A language model seldom stops by itself, and every token that it writes is one more to explain.
_USUAL_OUTPUT_TOKENS, _USUAL_CONTINUATION = 128, 10
_SEARCHED_CONTINUATION = 20  # as in `generate`, since the best output of a beam search depends on its length
_DECODINGS = ("greedy_search", "beam_search", "assisted_generation")  # transformers fetches the others from the Hub
_TRIAL_STEPS = 3
# These settings only change how the same tokens are worked out. Our hooks need one plain pass for each token, over as
# many keys as there are tokens.
_PLAIN_PASSES = {
    **dict.fromkeys(("cache_implementation", "cache_config", "compile_config", "prefill_chunk_size")),
    **dict.fromkeys(("prompt_lookup_num_tokens", "assistant_early_exit")),
    **dict.fromkeys(("output_attentions", "output_hidden_states", "return_dict_in_generate"), False),
}


class HubGenerator(HubBackbone, Generator):
    # T5's attention switches sharply along the path. Many small pieces find the spikes sooner than a few exact ones.
    path = PathPlan(cuts=(0.0, 0.25, 0.5, 0.75, 1.0), points=3)

    def __init__(self, network: Any, tokenizer: Any, name: str) -> None:
        super().__init__(network, tokenizer, name)
        settings = getattr(network, "generation_config", None)
        starts = (settings.decoder_start_token_id, settings.bos_token_id) if settings else ()
        self.start = next((token for token in starts if token is not None), None)
        if settings is None or (self.has_encoder and self.start is None):
            raise InputError(f"{name} cannot be explained: it has no vocabulary layer, or no token to start from.")
        ends = settings.eos_token_id
        self.ends = [ends] if isinstance(ends, int) else list(ends or ())
        self.boundaries |= set(self.ends)
        self.vocabulary_size = network.config.get_text_config(decoder=True).vocab_size
        any_two = [self.vocabulary_size // 2, self.vocabulary_size // 3]
        self._trial_output = Tokenised.of("prefix", "", any_two, [None, None])
        self._self_test(sample := self.read_source("The old bridge"), DECODER)
        if not self.has_encoder and self._looks_ahead(sample):
            raise InputError(f"{name} lets a token see those after it, so one pass cannot score what it writes.")
        named = [name for name in ("mask", "pad") if self.named_token(name) is not None]
        self.baselines = with_deletion(self.baselines_among(*named, "zero", "mean"))

    def read_source(self, text: str) -> Tokenised:
        source = tokens.tokenised(self.tokenizer, {"source": text})
        most = self.limit - (not self.has_encoder)  # a language model needs room for one token of its own
        if len(source) > most:
            raise InputError(f"The source has {len(source):,} tokens, and this model reads {most:,}. Shorten it.")
        if not any(source.tokens):
            raise InputError("The model's tokenizer finds nothing to read in the source. Type some words.")
        return source

    def source_without(self, source: Tokenised, spans: Sequence[Span], following: int) -> Tokenised:
        left = tokens.tokenised(self.tokenizer, {"source": retyped(source.text, spans)})
        if not len(left):  # `generate` starts from this token when it has no prompt
            firsts = (self.network.generation_config.bos_token_id, *self.ends, self.tokenizer.eos_token_id, 0)
            return Tokenised.of("source", "", [next(token for token in firsts if token is not None)], [None])
        # Fewer words can be more tokens, and the model has no positions for those past its limit.
        excess = len(left) - (self.limit - (0 if self.has_encoder else following))
        return left if excess <= 0 else left.taking([0, *range(1 + excess, len(left))])

    def read_output(self, text: str, source: Tokenised, space: bool | None = None) -> Tokenised:
        if not self.has_encoder:
            space = self._lacks_space(source, text) if space is None else space and not text[0].isspace()
            return tokens.continuation(self.tokenizer, f" {text}" if space else text, source.text)
        output = tokens.tokenised(self.tokenizer, {"prefix": text}, target=True)
        first = self.network.generation_config.forced_bos_token_id  # such as the language to translate into
        if first is not None and len(output) and output.ids[0] != first:
            rest = output if output.tokens[0] else output.taking(range(1, len(output)))  # less the tokenizer's own
            output = replace(rest, tokens=[None, *rest.tokens], codes=torch.tensor([first, *rest.ids])[:, None])
        is_ended = len(output) > 0 and self.is_end(output.ids[-1])
        return output.ended(self.ends[0]) if self.ends and not is_ended else output

    def read_contrast(self, text: str, source: Tokenised, output: Tokenised, step: int) -> Sequence[int]:
        """A word in place of a word, or a number in place of a number, has a space before it if that one has."""
        if text.strip() in self.tokenizer.all_special_tokens:
            return [self.tokenizer.convert_tokens_to_ids(text.strip())]
        lead = [] if self.has_encoder else source.ids
        before, after = (
            self.tokenizer.decode(lead + output.ids[:end], skip_special_tokens=True, clean_up_tokenization_spaces=False)
            for end in (step, step + 1)
        )
        own = after[len(os.path.commonprefix([before, after])) :]
        is_alike = text.strip() != own.strip() and any(
            kind(own.lstrip()[:1]) and kind(text[0]) for kind in (str.isalpha, str.isdigit)
        )
        space = own[0].isspace() if is_alike else word_follows_word(before, text)
        return tokens.continuation(self.tokenizer, f" {text}" if space else text, before, target=self.has_encoder).ids

    def spelled(self, ids: Sequence[int]) -> Tokenised:
        return tokens.spelled(self.tokenizer, ids)

    def label(self, token: int) -> str:
        return tokens.label(self.tokenizer, token)

    def is_end(self, token: int) -> bool:
        return token in self.ends

    def is_unknown(self, token: int) -> bool:
        return token == self.tokenizer.unk_token_id and not self.is_end(token)

    def output_limits(self, source: Tokenised) -> tuple[int, int]:
        lead = 1 if self.has_encoder else len(source)  # what the decoder has read before it writes
        most, stated = min(_MOST_OUTPUT_TOKENS, self.limit - lead), self.stated_limit(lead)
        if self.has_encoder:
            usual = stated or _USUAL_OUTPUT_TOKENS
        elif self.searches:
            usual = stated or _SEARCHED_CONTINUATION
        else:  # a large limit is only a ceiling, and stopping sooner changes none of the tokens before
            usual = stated if stated and stated <= _USUAL_OUTPUT_TOKENS else _USUAL_CONTINUATION
        return min(usual, most), most

    def stated_limit(self, lead: int) -> int | None:
        """How many tokens the model's generation settings allow after so many others, if they say."""
        settings = self.network.generation_config
        stated: int = settings.max_new_tokens or (settings.max_length or 0) - lead
        return stated if stated > 0 else None

    @property
    def searches(self) -> bool:
        return bool((self.network.generation_config.num_beams or 1) > 1)

    def is_cut_short(self, ids: Sequence[int], limit: int) -> bool:
        """BART and its kin are made to write their end token when the limit comes."""
        is_made_to_end = self.network.generation_config.forced_eos_token_id is not None
        return len(ids) == limit and (is_made_to_end or not self.is_end(ids[-1]))

    def encode(self, source: Tokenised, vectors: Tensor, probe: Probe | Observer | None) -> Tensor:
        if not self.has_encoder:
            return vectors
        with self.replacing([(0, vectors)], probe):
            return self.network.get_encoder()(input_ids=self.ids_for(source.codes[:, 0], vectors))[0].to(vectors.device)

    def decode(
        self,
        source: Tokenised,
        output: Tokenised,
        memory: Tensor,
        prefix: Tensor,
        probe: Probe | Observer | None,
        steps: Sequence[int],
    ) -> Tensor:
        ids = self.ids_for(output.codes[: prefix.shape[1], 0], prefix)
        if self.has_encoder:
            ids = torch.cat([ids.new_tensor(self.start).expand(len(ids), 1), ids], dim=1)
            arguments, replacement = {"encoder_outputs": BaseModelOutput(memory), "decoder_input_ids": ids}, (1, prefix)
        else:
            ids = torch.cat([self.ids_for(source.codes[:, 0], memory), ids], dim=1)
            arguments, replacement = {"input_ids": ids}, (0, torch.cat([memory, prefix], dim=1))
        places = [ids.shape[1] - prefix.shape[1] - 1 + step for step in steps]
        narrowed: list[nn.Module] = []

        def at_places(states: Tensor) -> Tensor:
            chosen = states[:, places].to(prefix.device)  # the vocabulary layer's own hook takes them back
            return probe(LAST_STATES, chosen) if isinstance(probe, Probe) else chosen

        def narrow(layer: nn.Module, inputs: tuple[Tensor, ...]) -> Tensor:
            """The wide vocabulary layer runs only at the places asked for."""
            narrowed.append(layer)
            return at_places(inputs[0])

        head = self.network.get_output_embeddings()
        narrowing = nullcontext() if head is None else head.register_forward_pre_hook(in_this_thread(narrow))
        with narrowing, self.replacing([replacement], probe):
            logits = self.network(**arguments, use_cache=False).logits
        return precise(logits if narrowed else at_places(logits))

    def generate(self, ids: Tensor, vectors: Tensor, limit: int, probe: Probe | None = None) -> list[list[int]]:
        if len(ids) > 1 and probe is None and self.network.generation_config.stop_strings:
            # In a batch, a row that has stopped is padded, and no end token shows where.
            return [self.generate(*row, limit)[0] for row in zip(ids.split(1), vectors.split(1), strict=True)]

        def report(written: Tensor) -> None:
            progress.report("Writing the output", len(written), limit)

        # A language model with no cache reads its prompt again at every step.
        is_reread = not self.has_encoder and vectors.shape[1] > 1
        with self.replacing(repeat((0, vectors), limit if is_reread else 1), probe):
            return self.stream(self.ids_for(ids, vectors), limit, report)

    def stream(self, ids: Tensor, limit: int, listener: Callable[[Tensor], None], **arguments: Any) -> list[list[int]]:
        """Each row's output, up to its end token. After every step, `listener` gets the first row's tokens so far."""
        lead = 1 if self.has_encoder else ids.shape[1]

        def never_stop(rows: Tensor, *_: Any, **__: Any) -> Tensor:  # a streamer cannot follow a beam search
            listener(rows[0, lead:])
            return rows.new_zeros(len(rows), dtype=torch.bool)

        rows = self._stock_generate(ids, limit, stopping_criteria=[never_stop], **arguments)[:, lead:].tolist()
        return [row[: next((at + 1 for at, token in enumerate(row) if self.is_end(token)), None)] for row in rows]

    def adjusted(
        self, source: Tokenised, output: Tokenised, logits: Tensor, steps: Sequence[int], limit: int
    ) -> Tensor:
        """After the model's generation settings, such as a penalty on repeats.

        `generate` builds their processors and hands them to a `custom_generate`, which here just returns them.
        """

        def settings(_model: Any, lead: Tensor, logits_processor: Any, **_: Any) -> Any:
            return lead, logits_processor

        prompt = source.codes[:, 0].to(self.device).expand(len(logits), -1)
        unread = {"encoder_outputs": BaseModelOutput(logits)} if self.has_encoder else {}  # or the encoder would run
        lead, adjust = self._stock_generate(
            prompt, limit, num_beams=1, stop_strings=None, custom_generate=settings, **unread
        )
        if not adjust:
            return logits
        ids = torch.cat([lead, output.codes[:, 0].to(lead).expand(len(lead), -1)], dim=1)
        scores = [adjust(ids[:, : lead.shape[1] + step], logits[:, at].clone()) for at, step in enumerate(steps)]
        return torch.stack(scores, dim=1)

    def _trial(self, text: Tokenised, vectors: Tensor, probe: Probe | Observer | None) -> Tensor:
        output = self._trial_output
        prefix = self.embed(output).expand(len(vectors), -1, -1)
        misleading = replace(output, codes=output.codes.flip(0))  # so that only the vectors give the right order
        return self.decode(text, misleading, self.encode(text, vectors, probe), prefix, probe, range(_TRIAL_STEPS))

    def _trial_lengths(self, text: Tokenised) -> set[int]:
        return {len(text), _TRIAL_STEPS} if self.has_encoder else {len(text) + _TRIAL_STEPS - 1}

    def _reference(self, text: Tokenised) -> Tensor:
        output = self._trial_output.ids
        if self.has_encoder:
            ids = {"input_ids": text.ids, "decoder_input_ids": [self.start, *output]}
        else:
            ids = {"input_ids": text.ids + output}
        logits = self.network(**{name: torch.tensor([row], device=self.device) for name, row in ids.items()}).logits
        return precise(logits[:, -_TRIAL_STEPS:])

    def _looks_ahead(self, sample: Tokenised) -> bool:
        """As PaliGemma does, which takes all that it is given for a prompt."""
        if (self.sites and self.is_causal) or self.reads_alone:  # its maps show that it does not, or rounding might
            return False
        with frozen(self.network), torch.no_grad():
            alone = self.network(input_ids=sample.codes[None, :, 0].to(self.device)).logits[:, -1]
            return not self.matches(self._reference(sample)[:, 0], precise(alone))

    def _stock_generate(self, ids: Tensor, limit: int, **arguments: Any) -> Any:
        """`generate` with the model's own settings, for one output of up to `limit` tokens with no sampling."""
        settings = copy.deepcopy(self.network.generation_config)
        settings.do_sample, settings.num_return_sequences = False, 1
        settings.max_new_tokens, settings.max_length = limit, None
        if settings.pad_token_id is None and self.ends:
            settings.pad_token_id = self.ends[0]
        mode = "token_healing" if settings.token_healing else settings.get_generation_mode().value
        if mode not in _DECODINGS:
            raise InputError(
                f"{self.name}'s generation config asks for {mode.replace('_', ' ')}, which Heedmap does not run. "
                "Remove that setting, or give the text that it wrote as output."
            )
        if settings.stop_strings:
            arguments["tokenizer"] = self.tokenizer
        # As keywords, since `generate` fills a config's empty settings from the model's own.
        arguments |= {name: value for name, value in _PLAIN_PASSES.items() if hasattr(settings, name)}
        mask = torch.ones_like(ids)
        with quietly():  # or it warns at each call that `limit` overrules the model's own max_length
            return self.network.generate(ids, attention_mask=mask, generation_config=settings, **arguments)

    @torch.no_grad()
    def _lacks_space(self, source: Tokenised, text: str) -> bool:
        """Where a word follows a word. An ending that the model would rather join on, as in "cat|s", is no word."""
        if not word_follows_word(source.text, text):
            return False
        word = text[: word_spans(text)[0][1]]
        joined, spaced = (tokens.continuation(self.tokenizer, one, source.text).ids for one in (word, f" {word}"))
        completes_token = len(tokens.tokenised(self.tokenizer, {"source": source.text + word})) <= len(source)
        if len(joined) != 1 and not completes_token:
            return True
        vectors = self.embed(source)
        logits = self.decode(source, source, vectors, vectors[:, :0], None, [0])[0, 0]
        is_ending = completes_token or (logits > logits[joined[0]]).sum() < ALTERNATIVES
        return not (is_ending and logits[joined[0]] > logits[spaced[0]])
