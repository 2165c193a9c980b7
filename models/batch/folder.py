"""A batch's folder: `batch.json`, and the Parquet tables `results/` and `explanations/`, written part by part.

A part is named after its first input's position. Its file in `results/` is written last, and is what makes it count.
A row with neither an `error` nor a `method` is *waiting*: it has been predicted, and is not explained yet.
"""

import hashlib
import json
import re
from bisect import bisect
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq

from heedmap.attribution.errors import InputError
from heedmap.attribution.explanation import Explanation
from heedmap.attribution.internals.average import averaged
from heedmap.attribution.storage import require_safe_output, write_atomically, write_together
from heedmap.attribution.wording import printable
from heedmap.models.core.registry import BUNDLED

if TYPE_CHECKING:
    from heedmap.models.batch.workers import AnyModel

FORMAT = 1
MANIFEST, FINDINGS = "batch.json", "findings.json"
_REQUIRED = ("format", "task", "model", "weights_sha256", "method", "check", "heads", "arguments", "finished")
SETUP = "setup_sha256"  # a hash of the model besides its weights
MODEL_SOURCE = "model_source"  # what `load` takes, unless the model was an object, code or a server
# `question` is the argument that the last run stopped to ask for, and `answered` lists the earlier ones.
# `inputs` is their number, once a run has been through them all.
_OPTIONAL = (SETUP, "question", "answered", "inputs")
PATCHING = "patching"  # among the manifest's arguments, it says how each input was patched

COLUMNS = {
    "position": pa.int64(),
    "id": pa.string(),
    "error": pa.string(),
    "input": pa.string(),
    "prediction": pa.string(),
    "confidence": pa.float64(),
    "label": pa.string(),
    "correct": pa.bool_(),
    "method": pa.string(),
    "signed": pa.bool_(),
    "score": pa.float64(),
    "baseline_score": pa.float64(),
    "converged": pa.bool_(),
    "verdict": pa.string(),
    "failed_checks": pa.list_(pa.string()),
    "warnings": pa.list_(pa.string()),
    "slices": pa.map_(pa.string(), pa.string()),
    "units": pa.list_(pa.string()),
    "features": pa.list_(pa.string()),
    "values": pa.list_(pa.float64()),  # null for a unit that was not measured
    "heads": pa.list_(pa.string()),
    "head_values": pa.list_(pa.float64()),
    "summary": pa.string(),
    "evidence": pa.list_(pa.string()),
    "protected": pa.list_(pa.int32()),  # the units that are never removed, such as an answer's own words
    "representation": pa.list_(pa.float32()),
    "at_baseline": pa.list_(pa.string()),  # the features whose removal would leave the input as it is
}
# The parts that earlier releases wrote lack these.
LATER_COLUMNS = ("summary", "evidence", "protected", "representation", "at_baseline")
# Whatever a count of right and wrong rows can do without.
BULKY = ("id", "input", "summary", *(name for name, kind in COLUMNS.items() if pa.types.is_nested(kind)))
EXPLANATIONS = pa.schema({"position": pa.int64(), **dict.fromkeys(("id", "arguments", "explanation"), pa.string())})

SUCH_AS = "For example: "

Row = dict[str, Any]

_NUMBER = re.compile(r"(?<!\w)\d+([.,:]\d+)*")
_PART_FILES = f"part-{'[0-9]' * 10}.parquet"
_DAMAGE = (OSError, LookupError, TypeError, ValueError, RecursionError, pa.ArrowException)


@dataclass(frozen=True)
class Part:
    rows: int
    failed: int
    fingerprint: str  # of its inputs
    # A part may lack these two. They have a key and a version of their own, which a reader is free to pass over.
    row_fingerprints: Sequence[str] | None = None  # of each input, with the files that it names
    explanations_sha256: str | None = None
    waiting: int = 0  # counted from its rows, and not stored

    @property
    def explained(self) -> int:
        return self.rows - self.failed - self.waiting

    @classmethod
    def of(cls, schema: pa.Schema | pq.FileMetaData) -> "Part":
        stored = schema.metadata
        return cls(**json.loads(stored[b"heedmap.part"]), **json.loads(stored.get(b"heedmap.hashes.1", "{}")))

    def metadata(self) -> dict[str, str]:
        counts = {name: value for name, value in vars(self).items() if name != "waiting"}
        hashes = {name: counts.pop(name) for name in ("row_fingerprints", "explanations_sha256")}
        return {"heedmap.part": json.dumps(counts), "heedmap.hashes.1": json.dumps(hashes)}


@dataclass(frozen=True, repr=False)
class Batch:
    """The results of `heedmap.batch`, finished or not. Reading them needs no model.

        batch = heedmap.batch("qanet", "questions.jsonl", "run")
        print(batch, batch.findings(), batch.explanation(0))

    Attributes:
        folder: Where they are stored.
        manifest: The model and the settings, as `batch.json` has them.
        reused: How many results the run that returned this took over from earlier runs.
        model: What that run was given, for `findings` and `try_edit`.
    """

    folder: Path
    manifest: Mapping[str, Any]
    reused: int = 0
    model: "AnyModel | None" = field(default=None, compare=False)

    @classmethod
    def open(cls, folder: str | Path) -> "Batch":
        """The batch that a folder holds, as in `Batch.open("run").results()`.

        Args:
            folder: What `heedmap.batch` was given as `out`.
        """
        folder = Path(folder)
        with _damage_reported(folder, remedy=f"Copy its {MANIFEST} again, or choose another folder"):
            if not (folder / MANIFEST).is_file():
                raise InputError(f"{folder} holds no {MANIFEST}. Name a folder that `heedmap batch` wrote.")
            manifest = json.loads((folder / MANIFEST).read_bytes())
            if manifest["format"] > FORMAT:
                raise InputError(
                    f"This batch has format {manifest['format']}, and this Heedmap reads up to {FORMAT}. "
                    "Upgrade Heedmap."
                )
            if missing := [name for name in _REQUIRED if name not in manifest]:
                raise KeyError(missing[0])
        return cls(folder, manifest)

    def __repr__(self) -> str:
        from heedmap.models.batch.summary import outline  # which builds on this module, as the three below do

        try:
            lines = outline(self)
        except InputError as error:
            lines = [str(error)]
        return "\n".join(map(printable, [f"Batch of {self.manifest['model']} in {self.folder}", *lines]))

    def findings(self, model: "AnyModel | None" = None) -> pd.DataFrame:
        """The patterns that were tested on the model: confirmed ones first, and those that mend the most errors.

            print(batch.findings().query("confirmed").summary)

        Its columns are `pattern`, `count`, `effect`, `flips`, `mends` and `confirmed`, and then the rest of the
        experiment. They are tested once, and kept in the folder.

        Args:
            model: The one that made the batch. It is needed only for an untested batch that was run on an object.
        """
        from heedmap.models.batch.findings import findings_of

        return findings_of(self, model).to_frame()

    def failing_groups(self, model: "AnyModel | None" = None) -> pd.DataFrame:
        """The groups of rows with many more errors than the rest, as in `batch.failing_groups().group`.

        Args:
            model: As for `findings`.
        """
        from heedmap.models.batch.findings import findings_of

        return findings_of(self, model).groups_frame()

    def try_edit(
        self, old: str, new: str, *, within: str | None = None, model: "AnyModel | None" = None
    ) -> pd.DataFrame:
        """Rewrite every text that has `old`, and predict it again. The rows whose prediction changed come first.

            batch.try_edit("he", "she").query("changed")

        Args:
            old: Whole words, in any letter case. With "", `new` is added at the end of every text, and with "^" at
                its start.
            new: What takes their place. With "", they are deleted.
            within: The one text to rewrite, such as "question". By default a phrase is added to the last of a task's
                texts, and words are replaced in all.
            model: The one that made the batch, if that was an object and the batch has been opened from its folder.
        """
        from heedmap.models.batch.edits import try_edit

        return try_edit(self, old, new, within, model)

    def results(self) -> pd.DataFrame:
        """A row for each input, in their order, as in `batch.results()[["id", "prediction", "verdict"]]`."""
        return self.table().to_pandas()

    def table(self, without: Collection[str] = ()) -> pa.Table:
        """`results()` as an Arrow table, as in `batch.table(without=["units", "values"])`.

        Args:
            without: The columns to leave unread.
        """
        with _damage_reported(self.folder):
            with ThreadPoolExecutor(pa.cpu_count()) as readers:
                parts = list(readers.map(partial(_results_in, without=without), self.files()))
            common = pa.schema({name: kind for name, kind in COLUMNS.items() if name not in without})
            table = pa.concat_tables([*parts, common.empty_table()], promote_options="default")
            if self.manifest["finished"] and len(table) < self.manifest.get("inputs", 0):
                raise ValueError(f"it holds {len(table):,} of its {self.manifest['inputs']:,} results")
            return table

    def explanation(self, position: int) -> Explanation:
        """One input's whole explanation, without attention maps, as in `print(batch.explanation(0))`.

        Args:
            position: The input's place among all, counted from 0.
        """
        return Explanation.from_dict(self._stored(position, "explanation"))

    def arguments(self, position: int) -> dict[str, Any] | None:
        """What `explain` was given for one input, as in `model.explain(**batch.arguments(0))`.

        It is None where that was not plain data, such as a patient's record.

        Args:
            position: The input's place among all, counted from 0.
        """
        found = self._stored(position, "arguments")
        return found if isinstance(found, dict) else None

    @property
    def model_source(self) -> str | None:
        """What `heedmap.load` takes for its model. Release 0.1 kept only the name, which is that for many."""
        name = self.manifest["model"]
        source = self.manifest.get(MODEL_SOURCE, name if name in BUNDLED or "/" in name else None)
        return source if isinstance(source, str) else None

    @property
    def warnings(self) -> dict[str, int]:
        """The inputs' warnings, commonest first, each with the number of inputs that have it."""
        return counted_warnings(row["warnings"] for row in self._each("results", "warnings"))

    def verdicts(self) -> dict[str, int]:
        """How many inputs have each verdict, commonest first: `{"pass": 80, "inconclusive": 20}`."""
        return dict(Counter(row["verdict"] for row in self._each("results", "verdict") if row["verdict"]).most_common())

    def first_failure(self) -> Row:
        """The `id` and `error` of the first input that failed, or an empty dict."""
        return next((row for row in self._each("results", "id", "error") if row["error"] is not None), {})

    def patching(self) -> Explanation:
        """The mean over the pairs of inputs of a run with `patching=`, as in `batch.patching().to_frame()`."""
        with _damage_reported(self.folder):
            experiments = (saved["experiments"] for _, saved in self.stored("explanation"))
            return averaged(Explanation.from_dict(inner) for some in experiments for inner in some.get("inside", ()))

    def count(self) -> int:
        """How many inputs have a row so far."""
        with _damage_reported(self.folder):
            return sum(Part.of(pq.read_metadata(file)).rows for file in self.files())

    def stored(self, column: str) -> Iterator[tuple[int, Any]]:
        """Each explained input's position, and its "arguments" or "explanation" as plain data."""
        with _damage_reported(self.folder):
            for row in self._each("explanations", "position", column):
                yield row["position"], json.loads(row[column] or "null")

    def explained_rows(self, positions: Collection[int] | None = None, *, whole: bool = True) -> Iterator[Row]:
        """In order, a part at a time. Only `whole` ones have their `arguments` and `explanation`."""
        firsts, wanted = [_first(file) for file in self.files()], None if positions is None else set(positions)
        holders = firsts if wanted is None else sorted({firsts[bisect(firsts, position) - 1] for position in wanted})
        for first in holders:
            rows = self.rows(first, with_explanations=whole)
            yield from (row for row in rows if row["method"] and (wanted is None or row["position"] in wanted))

    def waiting(self) -> int:
        """How many rows have only been predicted."""
        return sum(map(is_waiting, self._each("results", "error", "method")))

    def any_explanation(self) -> Explanation | None:
        """The first, which shows what they are all made of."""
        first = next(self.explained_rows(whole=False), None)
        return self.explanation(first["position"]) if first else None

    def require_safe_output(self, path: Path) -> None:
        """A batch keeps only the name of its inputs' file, so no file of that name is replaced."""
        require_safe_output(path)
        if path.name == self.manifest.get("source") and path.exists():
            raise InputError(f"Writing {path} might destroy the batch's inputs. Choose another name.")

    def content_sha256(self) -> str:
        """It changes whenever a row does."""
        with _damage_reported(self.folder):
            parts = (json.dumps(Part.of(pq.read_metadata(file)).metadata()) for file in self.files())
            return hashlib.sha256("".join(parts).encode()).hexdigest()

    def files(self) -> list[Path]:
        """Those in `results/`, in order."""
        return sorted((self.folder / "results").glob(_PART_FILES), key=lambda file: file.name)

    def _each(self, table: str, *columns: str) -> Iterator[Row]:
        """Read a part at a time, so that a batch of any size fits."""
        with _damage_reported(self.folder):
            for file in self.files():
                yield from _read(self.folder / table / file.name, columns=list(columns)).to_pylist()

    def _stored(self, position: int, column: str) -> Any:
        with _damage_reported(self.folder):
            holders = [file.name for file in self.files() if file.name <= _name(position)]
            files = [self.folder / "explanations" / name for name in holders[-1:]]
            found = _read(files, filters=[("position", "=", position)])[column] if files else []
            if not len(found):
                raise InputError(f"This batch has no explanation at position {position}. See its `error` column.")
            return json.loads(found[0].as_py() or "null")

    # The rest is for a run, which writes the folder.

    def sound_parts(self) -> Iterator[tuple[int, Part]]:
        """Each part whose results can be read in full, after its first position."""
        for file in self.files():
            try:
                table = _read(file)
                table.validate(full=True)
                _require_columns(table.schema)
                first, part = _first(file), Part.of(table.schema)
                counts = (table["position"].to_pylist(), table["error"].null_count)
            except _DAMAGE:
                continue
            if counts == (list(range(first, first + part.rows)), part.rows - part.failed):
                yield first, replace(part, waiting=table["method"].null_count - part.failed)

    def has_explanations(self, first: int, part: Part) -> bool:
        """Whether the part's file in `explanations/` is the one that was written with its results."""
        file = self.folder / "explanations" / _name(first)
        try:
            if part.explanations_sha256 is not None:
                return hashlib.sha256(file.read_bytes()).hexdigest() == part.explanations_sha256
            return len([json.loads(text) for text in _read(file)["explanation"].to_pylist()]) == part.rows - part.failed
        except _DAMAGE:
            return False

    def rows(self, first: int, *, with_explanations: bool = True) -> list[Row]:
        """One part, as `write_part` took it."""
        with _damage_reported(self.folder):
            explanations = _read(self.folder / "explanations" / _name(first)).to_pylist() if with_explanations else []
            results = _read(self.folder / "results" / _name(first)).to_pylist()
        by_position = {row["position"]: row for row in explanations}
        return [row | by_position.get(row["position"], {}) for row in results]

    def write_part(
        self,
        rows: Sequence[Row],
        columns: Iterable[pa.Field],
        fingerprint: str,
        row_fingerprints: Sequence[str] | None = None,
    ) -> None:
        """`columns` are the task's own, which follow `prediction`."""
        explained = [row for row in rows if row.get("method")]
        failed = sum(row.get("error") is not None for row in rows)
        explanations = _parquet(explained, EXPLANATIONS)
        digest = hashlib.sha256(explanations).hexdigest()
        part = Part(len(rows), failed, fingerprint, row_fingerprints, digest)
        common = list(COLUMNS.items())
        at = list(COLUMNS).index("prediction") + 1
        results = _parquet(rows, pa.schema([*common[:at], *columns, *common[at:]], part.metadata()))
        name = _name(rows[0]["position"])
        write_together({self.folder / "explanations" / name: explanations, self.folder / "results" / name: results})

    def part_files(self) -> list[Path]:
        return [file for table in ("results", "explanations") for file in (self.folder / table).glob(_PART_FILES)]

    def delete_parts(self, keep: Collection[int] = ()) -> None:
        """The files of every part but those that start at the positions in `keep`."""
        names = {_name(first) for first in keep}
        for file in self.part_files():
            if file.name not in names:
                file.unlink()

    def updated(self, **changes: Any) -> "Batch":
        manifest = {
            name: value for name, value in {**self.manifest, **changes}.items() if value or name not in _OPTIONAL
        }
        write_atomically(self.folder / MANIFEST, json.dumps(manifest, indent=2).encode() + b"\n")
        return replace(self, manifest=manifest)


def is_waiting(rows: Row | pd.DataFrame) -> Any:
    """Of one row, or of each in a table."""
    return pd.isna(rows.get("error")) & pd.isna(rows.get("method"))


def counted_warnings(by_input: Iterable[Iterable[str] | None]) -> dict[str, int]:
    """Commonest first. Those that differ only in their numbers count as one, which the first of them stands for."""
    counts: Counter[str] = Counter()
    titles: dict[str, str] = {}
    for warnings in by_input:
        kinds = {_NUMBER.sub("0", text): text for text in (() if warnings is None else warnings)}
        counts.update(kinds.keys())
        for kind, text in kinds.items():
            if (title := titles.setdefault(kind, text)) != text and not title.startswith(SUCH_AS):
                titles[kind] = SUCH_AS + title
    return {titles[kind]: count for kind, count in counts.most_common()}


def storable(text: str) -> str:
    """JSON can spell half of a surrogate pair, which Parquet cannot hold."""
    return text.encode(errors="backslashreplace").decode()


def _require_columns(schema: pa.Schema) -> None:
    if "\0" in "".join(schema.names):  # the part would pass for one that never had that column
        raise ValueError("a column has lost its name")
    for name, kind in COLUMNS.items():
        if name not in LATER_COLUMNS and schema.field(name).type != kind:
            raise ValueError(f"the column {name} has another type")


def _results_in(file: Path, without: Collection[str]) -> pa.Table:
    """A batch has hundreds of small parts, and to open one costs as much as to read it. So it is opened once."""
    with pq.ParquetFile(file, page_checksum_verification=True) as part:
        _require_columns(schema := part.schema_arrow)
        return part.read([name for name in schema.names if name not in without], use_threads=False)


def _read(files: Path | list[Path], **options: Any) -> pa.Table:
    return pq.read_table(files, page_checksum_verification=True, **options)


def _parquet(rows: Sequence[Row], schema: pa.Schema) -> bytes:
    content = pa.BufferOutputStream()
    table = pa.Table.from_pylist(rows, schema.with_metadata({**(schema.metadata or {}), "heedmap.format": str(FORMAT)}))
    pq.write_table(table, content, compression="zstd", write_statistics=False, write_page_checksum=True)
    return bytes(content.getvalue())


def _first(file: Path) -> int:
    return int(file.stem.removeprefix("part-"))


def _name(first: int) -> str:
    return f"part-{first:010d}.parquet"


@contextmanager
def _damage_reported(folder: Path, remedy: str = "Copy it again, or rerun it") -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())[:200]
        raise InputError(f"The batch in {folder.name} is damaged ({cause}). {remedy}.") from error
