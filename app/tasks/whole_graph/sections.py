"""The molecule page's own parts of the workbench."""

from collections.abc import Mapping
from typing import Any

import streamlit as st

from heedmap.app.figures.blocks import Note
from heedmap.app.tasks.graph.sections import chosen_head, edges_to_delete
from heedmap.app.tasks.graph.view import uniformity
from heedmap.app.tasks.whole_graph.view import VIEW
from heedmap.app.workbench.bench import Layout
from heedmap.app.workbench.blocks import draw
from heedmap.app.workbench.inputs import KEPT, short_key
from heedmap.attribution.explanation import Explanation


def _attention(result: Explanation, target: int) -> None:
    if chosen := chosen_head(result):
        draw(*VIEW.attention_picture(result, *chosen), *uniformity(result), key="attention")


def _edit(result: Explanation) -> Mapping[str, Any] | None:
    if (smiles := result.inputs.get("smiles")) is None:
        return edges_to_delete(result)
    edited = st.text_input("Edited SMILES", smiles, key=f"whole_graph.edited.{short_key(smiles)}", **KEPT)
    if (edited or "").strip() == smiles:
        draw(Note("Change the string, then press Enter."))
        return None
    return {"smiles": edited}


LAYOUT = Layout(attention=_attention, edit=_edit)
