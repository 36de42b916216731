"""Decoding a photo: by content, upright, in sRGB, and no larger than needed."""

import io
import stat
import struct
import warnings
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path

import numpy as np
import pi_heif
from PIL import ExifTags, Image, ImageCms, UnidentifiedImageError

MAX_PIXELS = 256_000_000
MAX_FILE_BYTES = 256 << 20
FORMATS = ("JPEG", "PNG", "WEBP", "HEIF", "AVIF", "BMP", "TIFF", "GIF")

# What makes a stored picture upright, for each EXIF orientation.
TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}
SIDEWAYS = (5, 6, 7, 8)

pi_heif.register_heif_opener()
# Pillow's own limit is below what phones produce.
Image.MAX_IMAGE_PIXELS = MAX_PIXELS
warnings.simplefilter("ignore", Image.DecompressionBombWarning)


class UnreadablePhoto(Exception):
    """One photo cannot be used. The message says why, and the others go on."""


@dataclass(frozen=True)
class Decoded:
    image: Image.Image
    size: tuple[int, int]  # of the whole upright photo
    orientation: int


def load_upright(path: Path, side: int) -> tuple[Image.Image, tuple[int, int]]:
    """The photo with its longer side at `side`, and its size before that."""
    decoded = decode(read_photo(path), side)
    return decoded.image, decoded.size


def read_photo(path: Path) -> bytes:
    try:
        status = path.stat()
        if not stat.S_ISREG(status.st_mode):
            raise UnreadablePhoto("it is not an ordinary file")
        if status.st_size > MAX_FILE_BYTES:
            raise UnreadablePhoto(f"it is larger than the limit of {MAX_FILE_BYTES >> 20} MiB")
        return path.read_bytes()
    except OSError as error:
        raise UnreadablePhoto(f"it cannot be read: {error.strerror}") from None


def decode(content: bytes, side: int) -> Decoded:
    try:
        stored = Image.open(io.BytesIO(content), formats=FORMATS)
        width, height = stored.size
        if width * height > MAX_PIXELS:  # Pillow itself only warns, up to twice its limit
            raise Image.DecompressionBombError
        scale = side / max(width, height)
        target = max(1, round(width * scale)), max(1, round(height * scale))
        drafted = stored.draft(None, target)
        stored.load()
        # Read after loading, since the TIFF and HEIF decoders turn the picture themselves.
        orientation = stored.getexif().get(ExifTags.Base.Orientation, 1)
        area = drafted[1] if drafted else None
        image = _eight_bit(stored).resize(target, Image.Resampling.BILINEAR, area, reducing_gap=3)
    except Image.DecompressionBombError:
        raise UnreadablePhoto(f"it is over the limit of {MAX_PIXELS // 10**6} megapixels") from None
    except UnidentifiedImageError:
        raise UnreadablePhoto("it is not a photo in a known format") from None
    except (OSError, ValueError, SyntaxError, EOFError, RuntimeError, struct.error) as error:
        raise UnreadablePhoto(f"it is damaged: {error}") from None
    image = _in_srgb(image, stored.info.get("icc_profile"))
    image.info.clear()
    if orientation not in TURNS:
        return Decoded(image, (width, height), 1)
    size = (height, width) if orientation in SIDEWAYS else (width, height)
    return Decoded(image.transpose(TURNS[orientation]), size, orientation)


def _eight_bit(image: Image.Image) -> Image.Image:
    if image.mode.startswith("I"):
        # `convert` would clip 16-bit grey to white.
        return Image.fromarray((np.asarray(image) >> 8).astype(np.uint8))
    if image.has_transparency_data:
        white = Image.new("RGBA", image.size, "white")
        return Image.alpha_composite(white, image.convert("RGBA")).convert("RGB")
    return image if image.mode in ("RGB", "L", "CMYK") else image.convert("RGB")


def _in_srgb(image: Image.Image, profile: bytes | None) -> Image.Image:
    if profile:
        # Viewers show a photo with a broken profile as if it had none.
        with suppress(ImageCms.PyCMSError):
            return _transform(profile, image.mode).apply(image)
    return image.convert("RGB")


@lru_cache(16)
def _transform(profile: bytes, mode: str) -> ImageCms.ImageCmsTransform:
    srgb, shareable = ImageCms.createProfile("sRGB"), ImageCms.Flags.NOCACHE
    return ImageCms.buildTransform(io.BytesIO(profile), srgb, mode, "RGB", flags=shareable)
