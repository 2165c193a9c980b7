"""A user's image as its owner sees it: upright, opaque and in 8-bit colour."""

import io
import os
import sys
from dataclasses import dataclass
from typing import Any

import numpy as np
from PIL import ExifTags, Image, ImageOps

from heedmap.attribution.errors import InputError, Question, require_choice, require_whole
from heedmap.models.data.files.source import Upload, name_of, read_bytes

_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF")  # Pillow hands some others to outside programs
_MOST_PIXELS = 50_000_000
_MOST_ELONGATED = 20  # a processor that scales the short side would make a sliver enormous
_DEPTHS = (8, 10, 12, 14, 16)  # the bits that sensors give
_FAINT = 1 / 16  # as a share of white: the least brightness, and the least contrast, that a picture can be seen by
_HARMLESS_TRANSPARENCY = 0.01  # as a share of the pixels, such as a screenshot's rounded corners
_BAND = 256  # rows that are worked on at a time, so that no step makes several copies of a large image
_BACKDROPS = {
    "White": "white",
    "Black": "black",
    "The colours stored under them, as transformers reads it": "stored",
}

Levels = np.ndarray[Any, Any]  # [height, width], or [height, width, 3]


@dataclass(frozen=True, eq=False)
class Picture:
    name: str
    image: Image.Image  # RGB
    notes: list[str]  # what was changed that the user may not expect


def read_image(
    source: object, pixel_range: object = None, frame: int | None = None, backdrop: str | None = None
) -> Picture:
    """From a path, an upload, a Pillow image, an array of grey levels, or one of bytes shaped [height, width, 3 or 4].

    An address is never fetched. Each further argument answers a question that some images raise.

    Args:
        pixel_range: For more than 8 bits, the levels that are black and white, as a pair or as in "0,4095". With "own",
            they are the image's darkest and brightest.
        frame: Of several frames or pages, counted from 0.
        backdrop: Behind transparent parts: "white", "black", or "stored" for the colours that they hide.
    """
    if isinstance(source, np.ndarray):
        source = _from_array(source)
    if not isinstance(source, str | os.PathLike | Upload | Image.Image):
        raise InputError(f"The image must be a file, a Pillow image or a NumPy array, not {type(source).__name__}.")
    if isinstance(source, str) and source.lower().startswith(("http://", "https://")):
        raise InputError("Heedmap fetches no images. Save the image, and give its path.")
    name = "image" if isinstance(source, Image.Image) else name_of(source)
    try:
        if isinstance(source, Image.Image) and frame is not None:
            raise InputError("frame is for a file. Call seek on a Pillow image.")
        content = b"" if isinstance(source, Image.Image) else read_bytes(source)
        opened = source if isinstance(source, Image.Image) else _at_frame(_opened(content), frame, name)
        _require_size(opened, name)  # known from the header, before anything is decoded
        notes: list[str] = []
        levels = _deep_levels(opened, content)
        image = _upright(opened)
        if levels is not None:
            image = _eight_bit(levels, image, getattr(opened, "tag_v2", {}), pixel_range, name, notes)
        return Picture(name, _opaque(image, backdrop, name, notes), notes)
    except InputError:
        raise
    except Image.DecompressionBombError as error:
        raise InputError(f"{name} is over the limit of {_MOST_PIXELS:,} pixels. Scale it down.") from error
    except Image.UnidentifiedImageError as error:
        raise InputError(f"{name} is not an image that Heedmap reads. Save it as {', '.join(_FORMATS)}.") from error
    except Exception as error:  # Pillow's decoders raise many kinds
        raise InputError(f"{name} is a damaged image ({error}). Copy or save it again.") from error


def _opened(content: bytes) -> Image.Image:
    Image.init()
    return Image.open(io.BytesIO(content), formats=[name for name in _FORMATS if name in Image.OPEN])


def in_mode(image: Image.Image, mode: str) -> Image.Image:
    """Pillow's `convert` copies even an image that it need not change, which for a photo is 100 MB or more."""
    return image if image.mode == mode else image.convert(mode)


def _upright(image: Image.Image) -> Image.Image:
    image.load()  # which itself turns a TIFF
    return image if image.getexif().get(ExifTags.Base.Orientation, 1) == 1 else ImageOps.exif_transpose(image)


def _from_array(array: np.ndarray[Any, Any]) -> Image.Image:
    is_grey = array.ndim == 2 and array.dtype.kind in "iuf"
    if not (is_grey or (array.dtype == np.uint8 and array.shape[2:] in ((3,), (4,)))) or not array.size:
        raise InputError(
            "An image's array must hold numbers shaped [height, width], or uint8 shaped [height, width, 3 or 4]. "
            f"This one holds {array.dtype}, shaped {list(array.shape)}."
        )
    return Image.fromarray(array if array.dtype == np.uint8 else array.astype(np.float32))


def _require_size(image: Image.Image, name: str) -> None:
    size = f"{name} is {image.width:,} × {image.height:,} pixels"
    if image.width * image.height > _MOST_PIXELS:
        raise InputError(f"{size}, and the limit is {_MOST_PIXELS:,} in all. Scale it down.")
    if max(image.size) > _MOST_ELONGATED * min(image.size):
        raise InputError(f"{size}, and one side may be at most {_MOST_ELONGATED} times the other. Crop it.")


def _at_frame(image: Image.Image, frame: int | None, name: str) -> Image.Image:
    """A phone's depth map, a thumbnail and the smaller copies in a pyramid are no pictures of their own."""
    count, size = 1 if image.format == "MPO" else getattr(image, "n_frames", 1), image.size
    if count == 1:
        return image
    if frame is not None:
        require_whole("frame", frame, 0, count - 1)
    else:
        image.seek(1)
        if image.width >= size[0] or image.height >= size[1]:
            choices = {f"Frame {number}": number for number in range(count)}
            raise Question(f"{name} has {count:,} frames, and the model reads one.", "frame", choices, "--frame")
    image.seek(frame or 0)
    return image


def _deep_levels(image: Image.Image, content: bytes) -> Levels | None:
    """Upright pixels with more than 8 bits, which Pillow would clip at 255 or cut to their high byte."""
    if image.mode[0] in "IF":
        return np.asarray(_upright(image), dtype=np.float32)
    if not content or image.mode not in ("RGB", "RGBA"):
        return None
    twin: Any = _opened(content)
    twin.seek(image.tell())
    settings = [tile.args if isinstance(tile.args, tuple) else (tile.args,) for tile in twin.tile]
    colours, _, depth = str(settings[0][0] if settings else "").partition(";")
    if depth not in ("16B", "16L", "16N") or colours not in ("RGB", "RGBA", "RGBX", "LA"):
        return None
    # Pillow has no mode for 16-bit colour. Decoding with the other byte order gives the low bytes in place of the high.
    is_little = depth == "16L" or (depth == "16N" and sys.byteorder == "little")
    swapped = "RGBA" if colours == "LA" else f"{colours};16{'B' if is_little else 'L'}"
    twin.tile = [tile._replace(args=(swapped, *own[1:])) for tile, own in zip(twin.tile, settings, strict=True)]
    high, low = (np.asarray(_upright(one)) for one in (image, twin))
    return np.uint16(256) * high[..., :3] + (low[..., 1:2] if colours == "LA" else low[..., :3])


def _eight_bit(
    levels: Levels, image: Image.Image, tags: Any, pixel_range: object, name: str, notes: list[str]
) -> Image.Image:
    if not np.isfinite(levels).all():
        raise ValueError("some pixels are not numbers")
    black, white = _known_range(levels, tags, name) if pixel_range is None else _given_range(pixel_range, levels)
    is_inverted = tags.get(ExifTags.Base.PhotometricInterpretation) == 0  # X-ray film; Pillow inverts only 8-bit files
    shades = np.empty(levels.shape, np.uint8)
    for top in range(0, len(levels), _BAND):
        shares = ((levels[top : top + _BAND].astype(np.float32) - black) / (white - black or 1)).clip(0, 1)
        shades[top : top + _BAND] = np.rint(255 * (1 - shares if is_inverted else shares))
    if is_inverted:
        black, white = white, black
    notes.append(
        f"The image has more than 8 bits a pixel, and was read with {black:g} as black and {white:g} as white."
    )
    scaled = Image.fromarray(shades)
    if image.mode == "RGBA":
        scaled.putalpha(image.getchannel("A"))
    return scaled


def _known_range(levels: Levels, tags: Any, name: str) -> tuple[float, float]:
    """A scan seldom fills its file's 16 bits. Its depth is the one that holds it and leaves its picture visible."""
    darkest, brightest = float(levels.min()), float(levels.max())
    if tags.get(ExifTags.Base.BitsPerSample) == (12,):
        return 0, 2**12 - 1
    stated = np.ravel(tags.get(ExifTags.Base.MaxSampleValue, ())).tolist()
    if darkest >= 0 and stated and brightest <= max(stated) < 2**16 - 1:  # the last is merely the tag's default
        return 0, max(stated)
    is_whole = not (levels % 1).any()
    if darkest >= 0 and brightest < 2**16 and not (levels % 257).any():  # 8-bit levels, each byte written twice
        return 0, 2**16 - 1
    whites = [1, *(2**bits - 1 for bits in _DEPTHS)]
    holding = [white for white in whites if brightest <= white]
    # A few saturated pixels, such as a label that was burned in, would hide the depth of all the rest.
    usual = float(np.quantile(abs(levels[levels != 0]), 0.95))
    visible = min(usual, brightest - darkest or usual)  # levels that sit on a large offset would be one flat grey
    if darkest >= 0 and holding and (is_whole or holding[0] <= 255) and visible >= _FAINT * holding[0]:
        return 0, holding[0]
    choices = {"Its darkest pixel is black, and its brightest white": "own"}
    if darkest >= -1 and brightest <= 1 and darkest < 0:
        choices["−1 is black, and 1 white"] = "-1,1"
    elif darkest >= 0:
        choices |= {f"0 is black, and {white:,} white": f"0,{white}" for white in whites if usual <= white}
    doubt = (
        f"The pixels of {name} run from {darkest:g} to {brightest:g}, and it does not say which are black and white."
    )
    raise Question(doubt, "pixel_range", choices, "--pixel-range")


def _given_range(given: Any, levels: Levels) -> tuple[float, float]:
    if isinstance(given, str) and given == "own":
        return float(levels.min()), float(levels.max())
    try:
        black, white = map(float, given.split(",") if isinstance(given, str) else given)
    except (TypeError, ValueError):
        black = white = 0
    if not -np.inf < black < white < np.inf:
        raise InputError(f'pixel_range takes a lower and a higher level, as in "0,4095", or "own", not {given!r}.')
    return black, white


def _opaque(image: Image.Image, backdrop: str | None, name: str, notes: list[str]) -> Image.Image:
    """A viewer shows transparent parts on its page, and transformers shows the model the colours that they hide."""
    if backdrop is not None:
        require_choice("backdrop", backdrop, list(_BACKDROPS.values()))
    if not image.has_transparency_data:
        return in_mode(image, "RGB")
    clear = in_mode(image, "RGBA")
    laid, changed = clear.convert("RGB"), 0
    if backdrop == "stored":
        return laid
    for top in range(0, clear.height, _BAND):
        band = clear.crop((0, top, clear.width, min(top + _BAND, clear.height)))
        if band.getchannel("A").getextrema() != (255, 255):
            seen = Image.alpha_composite(Image.new("RGBA", band.size, backdrop or "white"), band).convert("RGB")
            changed += (np.asarray(seen) != np.asarray(band)[..., :3]).any(axis=2).sum()
            laid.paste(seen, (0, top))
    if backdrop is None and changed > _HARMLESS_TRANSPARENCY * laid.width * laid.height:
        raise Question(f"{name} has transparent parts. What lies behind them?", "backdrop", _BACKDROPS, "--backdrop")
    if changed:
        notes.append(f"The image has transparent parts, and the model saw it on {backdrop or 'white'}.")
    return laid
