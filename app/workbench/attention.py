"""The attention explorer. It reads a stored result, so moving a picker never runs the model."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import TYPE_CHECKING

import streamlit as st

from heedmap.app.figures import attention as figures
from heedmap.app.figures.blocks import Heading, Note
from heedmap.app.views.base import view_of
from heedmap.app.views.whole import Word, word_attention
from heedmap.app.workbench.bench import Bench
from heedmap.app.workbench.blocks import draw
from heedmap.app.workbench.inputs import KEPT, short_key
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.maps import AttentionMaps

if TYPE_CHECKING:
    from heedmap.attribution.problem import Head


@dataclass
class ChosenAttention:
    """What was last picked in the explorer. Exports draw it, and keep these heads in full."""

    heads: list[tuple[str, int, int]] = field(default_factory=list)  # at most one in each group of maps
    word: Word | None = None

    def pick(self, maps: str, at: figures.At | None) -> None:
        self.heads = [head for head in self.heads if head[0] != maps] + ([(maps, *at)] if at else [])
        self.word = None


def chosen_attention(result: Explanation) -> ChosenAttention:
    chosen: ChosenAttention = st.session_state.setdefault(f"heads.{_identity(result)}", ChosenAttention())
    return chosen


def head_importance(bench: Bench) -> "Mapping[Head, list[float]] | None":
    return bench.run("heads", lambda study: study.head_importance(), "Ranking the heads")


def attention_explorer(result: Explanation, target: int, bench: Bench | None = None) -> None:
    if (own := view_of(result.task).attention(result)) is not None:
        draw(*own, key="attention")
        return
    ranked = bench and st.toggle(
        "Sort heads by importance",
        key=f"{result.task}.sort_heads",
        help="Each head is switched off in turn. Its number is how far the score then falls.",
    )
    _explorer(result, target, head_importance(bench) if bench and ranked else None)


@st.fragment
def _explorer(result: Explanation, target: int, importance: "Mapping[Head, list[float]] | None") -> None:
    groups = {maps.name: maps for maps in result.attention if isinstance(maps, AttentionMaps)}
    if not groups:
        draw(Note("This result's attention has no view."))
        return
    key = f"attention.{short_key((result.model, list(groups)))}"
    with st.container(horizontal=True):
        name = st.selectbox("Maps", list(groups), key=key, **KEPT) if len(groups) > 1 else next(iter(groups))
        maps = groups[name]
        # A saved result keeps only some heads, so it opens on one of them and not on the last that was picked.
        saved = "" if maps.saved_overview is None else (_identity(result), list(maps.heads))
        at = _pick_head(maps, f"{key}.{short_key((name, saved))}")
    chosen_attention(result).pick(name, at)

    own = {(head.layer, head.head): falls[target] for head, falls in (importance or {}).items() if head.maps == name}
    if own:
        draw(figures.ranked_overview(maps, own, [at]), Note("Below each head: how far the score falls without it."))
    elif len(maps.layers) * maps.head_count > 1:
        draw(figures.overview(maps, [at]), Note(figures.OVERVIEW_CAPTION))
    if at not in maps.heads:
        kept = "; ".join(figures.head_name(maps, one) for one in maps.heads)
        draw(Note(f"To stay small, this saved result keeps in full only: {kept}.", "remark"))
        return
    draw(Heading(f"{name}: {figures.head_name(maps, at)}"), *view_of(result.task).on_input(result, maps, at))
    draw(figures.head_chart(maps, at), key="head")
    _one_word(result, maps, at)


def _pick_head(maps: AttentionMaps, key: str) -> figures.At:
    layer, head = min(maps.heads, key=lambda at: (-at[0], at[1]))
    if len(maps.layers) > 1:
        layers = range(len(maps.layers))
        layer = st.selectbox("Layer", layers, layer, maps.layers.__getitem__, key=f"{key}.layer", **KEPT)
    if maps.head_count > 1:
        head = st.selectbox("Head", range(maps.head_count), head, lambda at: str(at + 1), key=f"{key}.head", **KEPT)
    return layer, head


def _one_word(result: Explanation, maps: AttentionMaps, at: figures.At) -> None:
    texts = view_of(result.task).texts(result)
    if not texts or max(maps.key.units) < 0:
        return
    choices = figures.query_choices(maps, result.units)
    first_word = next((index for index, (_, rows) in enumerate(choices) if maps.query.units[rows[0]] >= 0), 0)
    index = st.selectbox(
        "What does this word attend to?",
        range(len(choices)),
        first_word,
        lambda index: f"{choices[index][0]}  ({index + 1})",
        key=f"word.{short_key(choices)}",
        width=320,
    )
    chosen_attention(result).word = maps.name, index
    draw(*word_attention(result, maps, at, index))


def _identity(result: Explanation) -> str:
    return short_key((result.model, result.inputs, len(result.units)))
