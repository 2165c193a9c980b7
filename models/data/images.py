"""A user's image as its owner sees it: upright, opaque and in 8-bit colour."""

import io
import os
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from heedmap.attribution.errors import InputError
from heedmap.models.data.files.source import Upload, name_of, read_bytes

FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")  # Pillow hands some others to outside programs
MOST_PIXELS = 50_000_000
MOST_ELONGATED = 20  # a processor that scales the short side would make a sliver enormous


@dataclass(frozen=True, eq=False)
class Picture:
    name: str
    image: Image.Image  # RGB
    notes: list[str]  # what was changed that the user may not expect


def read_image(source: object) -> Picture:
    """From a path, an upload, a Pillow image, or an array of bytes shaped [height, width] or [height, width, 3 or 4].

    An address is never fetched.
    """
    if isinstance(source, np.ndarray):
        source = _from_array(source)
    if not isinstance(source, str | os.PathLike | Upload | Image.Image):
        raise InputError(f"The image must be a file, a Pillow image or a NumPy array, not {type(source).__name__}.")
    if isinstance(source, str) and source.lower().startswith(("http://", "https://")):
        raise InputError("Heedmap fetches no images. Save the image, and give its path.")
    name = "image" if isinstance(source, Image.Image) else name_of(source)
    try:
        opened = source if isinstance(source, Image.Image) else _opened(read_bytes(source))
        _require_size(opened, name)  # known from the header, before anything is decoded
        # A phone's JPEG may count its own thumbnail or depth map as further frames.
        frames = 1 if opened.format == "MPO" else getattr(opened, "n_frames", 1)
        notes = [f"{name} has {frames:,} frames, and only frame {opened.tell() + 1} was read."] if frames > 1 else []
        return Picture(name, _opaque(_eight_bit(ImageOps.exif_transpose(opened), notes), notes), notes)
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} is over the limit of {MOST_PIXELS:,} pixels. Scale it down.") from error
    except Image.UnidentifiedImageError as error:
        raise InputError(f"{name} is not an image that Heedmap reads. Save it as {', '.join(FORMATS)}.") from error
    except Exception as error:  # Pillow's decoders raise many kinds
        raise InputError(f"{name} is a damaged image ({error}). Copy or save it again.") from error


def _opened(content: bytes) -> Image.Image:
    Image.init()
    return Image.open(io.BytesIO(content), formats=[name for name in FORMATS if name in Image.OPEN])


def _from_array(array: np.ndarray[Any, Any]) -> Image.Image:
    if array.dtype != np.uint8 or array.ndim < 2 or array.shape[2:] not in ((), (3,), (4,)) or not array.size:
        raise InputError(
            "An image's array must hold uint8, shaped [height, width] or [height, width, 3 or 4]. "
            f"This one holds {array.dtype}, shaped {list(array.shape)}."
        )
    return Image.fromarray(array)


def _require_size(image: Image.Image, name: str) -> None:
    size = f"{name} is {image.width:,} × {image.height:,} pixels"
    if image.width * image.height > MOST_PIXELS:
        raise InputError(f"{size}, and the limit is {MOST_PIXELS:,} in all. Scale it down.")
    if max(image.size) > MOST_ELONGATED * min(image.size):
        raise InputError(f"{size}, and one side may be at most {MOST_ELONGATED} times the other. Crop it.")


def _eight_bit(image: Image.Image, notes: list[str]) -> Image.Image:
    """Pillow would clip deeper greys at 255, which turns most of a scan white."""
    if image.mode[0] not in "IF":
        return image
    levels = np.asarray(image, dtype=np.float32)
    if not np.isfinite(levels).all():
        raise ValueError("some pixels are not numbers")
    black, white = (0, 2**16 - 1) if image.mode.startswith("I;16") else (levels.min(), levels.max())
    notes.append(
        f"The image has more than 8 bits a pixel. It was scaled so that {black:g} is black and {white:g} white."
    )
    return Image.fromarray(np.rint((levels - black) * 255 / (white - black or 1)).astype(np.uint8))


def _opaque(image: Image.Image, notes: list[str]) -> Image.Image:
    """Merely dropping transparency would show the model colours that nobody sees."""
    if not image.has_transparency_data:
        return image.convert("RGB")
    clear = image.convert("RGBA")
    if np.asarray(clear.getchannel("A")).min() < 255:
        notes.append("The image has transparent parts, and the model saw it on white.")
    return Image.alpha_composite(Image.new("RGBA", clear.size, "white"), clear).convert("RGB")
