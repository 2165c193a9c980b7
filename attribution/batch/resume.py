"""Comparing a run's inputs with what its folder holds, to find the work that is left."""

import json
from collections.abc import Callable, Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

from heedmap.attribution.batch.folder import Batch, Part, Row
from heedmap.attribution.batch.items import Fingerprints, Item, as_json, fingerprint
from heedmap.attribution.errors import InputError

SMALLEST_PART, LARGEST_PART, LARGEST_CHECKED_PART = 8, 128, 16

# Given stored rows and their inputs, the positions of those that the model must explain again.
Recheck = Callable[[Sequence[Row], Sequence[Item]], Collection[int]]


@dataclass(frozen=True)
class Pending:
    """A part that is new, or of which some rows must be made again."""

    first: int
    items: dict[int, Item]  # those to explain, by position
    fingerprint: str
    row_fingerprints: Sequence[str]

    @property
    def keeps_rows(self) -> bool:
        return len(self.items) < len(self.row_fingerprints)


def parts_of(
    items: Iterable[Item], batch: Batch, fingerprints: Fingerprints, recheck: Recheck | None = None
) -> Iterator[Part | Pending]:
    """Each part, done or pending. No pending one comes before every stored row has been compared with its input."""
    stored = dict(batch.sound_parts())
    sound, remaining, first = set(stored), iter(items), 0
    largest = LARGEST_CHECKED_PART if fingerprints.settings.check else LARGEST_PART

    def next_part() -> Part | Pending | None:
        nonlocal first
        start, part = first, stored.pop(first, None)
        # Small parts come first, so that a short run has something to resume and to share among workers.
        size = min(max(start // 2, SMALLEST_PART), largest)
        size = min(size, min(stored, default=start + size) - start)  # a lost part is filled in, and no further
        some = list(islice(remaining, part.rows if part else size))
        if (part and len(some) < part.rows) or (stored and not some):
            raise _other_inputs(batch, f"it has more than these {start + len(some):,}")
        first += len(some)
        return _compared(batch, start, some, part, fingerprints, recheck) if some else None

    held = []
    while stored:
        part = next_part()
        if isinstance(part, Pending):
            held.append(part)
        elif part:
            yield part
    batch.delete_parts(keep=sound)
    yield from held
    yield from iter(next_part, None)


def _compared(
    batch: Batch,
    first: int,
    items: Sequence[Item],
    stored: Part | None,
    fingerprints: Fingerprints,
    recheck: Recheck | None,
) -> Part | Pending:
    whole, rows = fingerprint(items), [fingerprints.of(item) for item in items]
    every = dict(enumerate(items, first))
    if stored is None:
        return Pending(first, every, whole, rows)
    if stored.row_fingerprints is not None:
        is_same = [had == has for had, has in zip(stored.row_fingerprints, rows, strict=True)]
    else:  # such a part says neither which row has changed, nor what a named file held
        is_whole = stored.fingerprint == whole and not fingerprints.answered
        is_same = [is_whole and not fingerprints.files_of(item) for item in items]
    changed = {position: item for position, item in every.items() if not is_same[position - first]}
    has_explanations = batch.has_explanations(first, stored)
    if changed:
        _require_same_inputs(batch, first, changed, fingerprints, has_explanations=has_explanations)
    if recheck and has_explanations and (kept := [row for row in batch.rows(first) if row["position"] not in changed]):
        outdated = recheck(kept, [every[row["position"]] for row in kept])
        changed = {position: item for position, item in every.items() if position in changed or position in outdated}
    if has_explanations and not changed:
        return stored
    return Pending(first, changed if has_explanations else every, whole, rows)


def _require_same_inputs(
    batch: Batch, first: int, changed: dict[int, Item], fingerprints: Fingerprints, *, has_explanations: bool
) -> None:
    """An explained input may have a new label, record or file content. With another id or text it is another input."""

    def asked_for(arguments: str | None) -> object:
        given = json.loads(arguments or "null")
        meant = given and batch.manifest["defaults"] | given
        return meant and {name: value for name, value in meant.items() if name not in fingerprints.answered}

    for row in batch.rows(first, with_explanations=has_explanations):
        item = changed.get(row["position"])
        if item is None or row["error"] is not None:
            continue
        is_same_id = row["id"] == item.id.encode(errors="backslashreplace").decode()
        arguments = as_json(fingerprints.settings.given_to(item))
        if not is_same_id or item.error or asked_for(row.get("arguments", arguments)) != asked_for(arguments):
            cause = f"cannot be read: {item.error}" if item.error else "is not the one that was explained"
            raise _other_inputs(batch, f"input {row['position'] + 1:,}, {row['id'][:40]!r}, {cause}")


def _other_inputs(batch: Batch, cause: str) -> InputError:
    return InputError(
        f"{batch.folder} holds results for other inputs ({cause}). Give the same inputs, or choose another folder."
    )
