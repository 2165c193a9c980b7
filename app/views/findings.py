"""What was found in a batch, and what an edit did, as blocks for the data set page and its report."""

import pandas as pd
from markupsafe import Markup

from heedmap.app.figures.blocks import Block, Folded, Html, Note, Table
from heedmap.attribution.wording import percent
from heedmap.models.batch.found import ALPHA, UNTESTED, Finding, Findings, Group, counted

TITLE, GROUPS_TITLE = "Findings", "Where it fails"
MOST_SHOWN = 5  # confirmed findings, before the others are asked for
_EDIT_TITLES = {"id": "Id", "before": "Before", "after": "After", "label": "Label", "text": "Text", "edited": "Edited"}


def verdict(found: Findings | None) -> Block:
    if found is None:
        return Note(f"{UNTESTED} Run the same batch again, or call its findings().", "remark")
    if not found.confirmed:
        return Note(found.verdict, "inconclusive", lead=found.verdict.partition(".")[0] + ".")
    order = "mend the most errors" if found.confirmed[0].mends is not None else "change the most predictions"
    return Note(f"{found.verdict} Those that {order} come first.")


def statement(found: Finding | Group) -> Html:
    """Its sentence, with what it is about in bold."""
    title = found.title if isinstance(found, Finding) else found.group
    text = Markup('<p style="margin: 0" dir="auto"><strong>{}</strong>{}</p>')
    return Html(text.format(title, found.summary.removeprefix(title)))


def method(found: Findings) -> list[Block]:
    """Every pattern that was tested, and how."""
    if not found.findings:
        return []
    rows = pd.DataFrame(map(_row, found.findings)).dropna(axis=1, how="all").astype(object)
    how = (
        f"Patterns were proposed from the evidence of {found.proposing:,} rows, and tested on {found.held_out:,} "
        f"others, whose changed predictions this table gives. A control is as many other {found.nouns} in the same "
        "row. A pattern is confirmed if it changes more than its controls do, with p at most 0.05 after allowing for "
        "the number tested. "
    )
    how += "Several words must also do more together than apart. " * any(one.parts[1:] for one in found.findings)
    how += f"“Without it” means {found.removal}. " * bool(found.removal)
    table = Table(list(rows), rows.where(rows.notna(), None).to_numpy().tolist())
    return [Folded("Every pattern that was tested, and how", [table, Note(how)])]


def groups_caption(found: Findings) -> Note:
    by = "by length, by pattern and by the model's own representation"
    searched = f"{counted(found.groups_searched, 'group')} of explained rows, {by}"
    if not found.groups:
        return Note(f"No group of rows has many more errors than the rest. The search took in {searched}.")
    return Note(f"Each interval is a 95% one that allows for the search, over {searched}.")


def edit_title(old: str, new: str) -> str:
    if old in ("", "^"):
        return f"“{new}” at the {'start' if old else 'end'}."
    return f"“{old}” becomes “{new}”." if new else f"Without “{old}”."


def edit_verdict(tried: pd.DataFrame) -> str:
    """Of what `Batch.try_edit` gave."""
    if tried.empty:
        return "The edit applies to no row. Words are matched whole, in any letter case."
    changed, failed = tried[tried["changed"]], tried["error"].dropna()
    text = f"The edit applies to {counted(len(tried), 'row')}, and changes {counted(len(changed), 'prediction')}."
    if changed["correct_after"].notna().any():
        before, after = changed["correct_before"], changed["correct_after"]
        mended, broken = int((after & ~before).sum()), int((before & ~after).sum())
        text += f" By the labels as they were, it mends {counted(mended, 'error')} and makes {broken or 'none'}."
    return text + (f" {len(failed):,} could not be run. The first: {failed.iloc[0]}" if len(failed) else "")


def edit_listing(tried: pd.DataFrame) -> pd.DataFrame:
    """The predictions that changed, side by side."""
    changed = tried[tried["changed"]].set_index("position")
    for side in ("before", "after"):
        sure = changed[f"confidence_{side}"].map(lambda chance: f" ({percent(chance, rough=True)})", na_action="ignore")
        changed[side] += sure.fillna("").astype("str")
    return changed[list(_EDIT_TITLES)].dropna(axis=1, how="all").rename(columns=_EDIT_TITLES)


def _row(finding: Finding) -> dict[str, str | None]:
    shares = {side: [percent(one, rough=True, counted=True) for one in rates] for side, rates in finding.test.items()}
    is_redundant = finding.p_value <= ALPHA and finding.added
    removed, added = (shares.get(side, [None, None]) for side in ("removed", "added"))
    return {
        "Pattern": finding.title,
        "Confirmed": "yes" if finding.confirmed else "no more than its words" if is_redundant else "no",
        "Rows": f"{finding.count:,}",
        "Removing it changes": removed[0],
        "Removing a control": removed[1],
        "Adding it changes": added[0],
        "Adding a control": added[1],
        "p": "<0.001" if finding.p_value < 0.001 else f"{finding.p_value:.3f}",
    }
