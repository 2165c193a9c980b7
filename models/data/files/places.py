"""Where bundled assets and the user's data sets are."""

import os
from pathlib import Path

from heedmap import assets
from heedmap.attribution.errors import InputError

ASSETS = Path(assets.__file__).parent


def data_folder(*inside: str) -> Path | None:
    """A place under `HEEDMAP_DATA`, if that is set and the place exists."""
    root = os.environ.get("HEEDMAP_DATA")
    place = Path(root, *inside) if root else None
    return place if place and place.exists() else None


def require_data(given: str | Path | None, *inside: str) -> Path:
    """The path that the user gave, or else the usual place under `HEEDMAP_DATA`."""
    place = Path(given) if given else data_folder(*inside)
    if place is None:
        raise InputError(f"No data was named. Pass --data, or set HEEDMAP_DATA to a folder that holds {Path(*inside)}.")
    if not place.exists():
        raise InputError(f"{place} does not exist. Check the path.")
    return place
