"""Saying which of the model's variables a file's own codes stand for."""

from collections.abc import Collection

import streamlit as st

from heedmap.app.tasks.risk.view import unknown_codes_table
from heedmap.app.workbench.blocks import draw
from heedmap.app.workbench.controls import CONTROLS
from heedmap.app.workbench.inputs import KEPT, literal, short_key
from heedmap.models.data.patients.account import unknown_codes
from heedmap.models.data.patients.record import Records
from heedmap.models.data.patients.variables import Variables

LEAVE_OUT = ""  # no variable has an empty code
OFFERED_AT_FIRST = 8
PICKERS_IN_A_ROW = 4
ROWS_IN_SIGHT, TABLE_HEIGHT = 6, 260


def code_pickers(records: Records, variables: Variables, answered: Collection[str]) -> dict[str, str | None]:
    """`codes`. They are chosen for the whole file, and so hold for each of its patients.

    Those that a question has settled are `answered`.
    """
    unknown = [code for code in unknown_codes(records.whole, variables) if code["code"] not in answered]
    every = sorted({kind.code for kind in records.whole.kinds} - {""})
    unknown_first = list(dict.fromkeys([*(code["code"] for code in unknown), *every]))
    key = f"risk.codes.{short_key((every, [variable.code for variable in variables.all]))}"
    title = f"Codes that the model does not know ({len(unknown):,})" if unknown else "The model knows every code"
    with st.expander(title, expanded=len(unknown) * 4 >= len(every)):
        if unknown:
            with st.container(height=TABLE_HEIGHT if len(unknown) > ROWS_IN_SIGHT else "content", border=False):
                draw(unknown_codes_table(unknown))
        labels = {code["code"]: f"{code['code']} ({code['label']})" for code in unknown if code["label"]}
        chosen = st.multiselect(
            CONTROLS["codes"],
            unknown_first,
            unknown_first[: min(len(unknown), OFFERED_AT_FIRST)],
            lambda code: labels.get(code, code),
            key=key,
            help="A code that the model knows can be mapped to another variable too, or left out.",
            **KEPT,
        )
        names = {variable.code: variable.title for variable in sorted(variables.all, key=lambda v: v.title.casefold())}
        names[LEAVE_OUT] = "(leave it out)"
        places = (place for _ in chosen for place in st.columns(PICKERS_IN_A_ROW, vertical_alignment="bottom"))
        targets = {
            code: next(places).selectbox(
                literal(code),
                list(names),
                None,
                names.__getitem__,
                key=f"{key}.{short_key(code)}",
                placeholder="Choose a variable",
                **KEPT,
            )
            for code in chosen
        }
    return {code: target or None for code, target in targets.items() if target is not None}
