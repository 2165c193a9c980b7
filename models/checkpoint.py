"""Checkpoint folders: `heedmap.json` and `weights.safetensors`, and never a pickle."""

import io
import json
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import safetensors.torch
from safetensors import SafetensorError
from torch import Tensor

from heedmap.attribution.errors import InputError
from heedmap.attribution.storage import write_atomically
from heedmap.models.data.files.source import Source, open_zip, read_bytes

FORMAT = 1
MANIFEST = "heedmap.json"
WEIGHTS = "weights.safetensors"


@dataclass(frozen=True, eq=False)
class Checkpoint:
    task: str
    config: Mapping[str, Any]  # all that rebuilds the model besides its weights: sizes, vocabulary, scores
    weights: Mapping[str, Tensor]

    def save(self, folder: str | Path) -> None:
        """Each file is replaced in one step, and the manifest last, so a folder with a manifest is whole."""
        for name, content in self._files().items():
            write_atomically(Path(folder) / name, content)

    def to_zip(self) -> bytes:
        """The folder as one file, for downloading. `load` takes it as it is."""
        archive = io.BytesIO()
        with zipfile.ZipFile(archive, "w") as files:
            for name, content in self._files().items():
                files.writestr(name, content)
        return archive.getvalue()

    @classmethod
    def load(cls, source: Source) -> "Checkpoint":
        """From a folder, or from a zip file of one."""
        with damage_reported():
            if isinstance(source, str | Path) and Path(source).is_dir():
                manifest, weights = ((Path(source) / name).read_bytes() for name in (MANIFEST, WEIGHTS))
            else:
                with open_zip(read_bytes(source)) as files:
                    inside = {Path(name).name: name for name in files.namelist()}
                    manifest, weights = (files.read(inside[name]) for name in (MANIFEST, WEIGHTS))
            data = json.loads(manifest)
            if data["format"] > FORMAT:
                raise InputError(
                    f"This checkpoint has format {data['format']}, and this Heedmap reads up to {FORMAT}. "
                    "Upgrade Heedmap."
                )
            return cls(data["task"], data["config"], safetensors.torch.load(weights))

    def _files(self) -> dict[str, bytes]:
        weights = {name: tensor.detach().cpu().contiguous().clone() for name, tensor in self.weights.items()}
        manifest = {"format": FORMAT, "task": self.task, "config": self.config}
        return {WEIGHTS: safetensors.torch.save(weights), MANIFEST: json.dumps(manifest, ensure_ascii=False).encode()}


@contextmanager
def damage_reported() -> Iterator[None]:
    """Turn whatever goes wrong while reading a checkpoint, or building its network, into a message."""
    try:
        yield
    except InputError:
        raise
    except (OSError, LookupError, TypeError, ValueError, RuntimeError, SafetensorError, zipfile.BadZipFile) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else " ".join(str(error).split())[:200]
        raise InputError(f"This checkpoint is damaged ({cause}). Copy it again, or train it again.") from error
