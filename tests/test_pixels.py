"""Decoding photos, and the cache of small copies."""

import io
import os
import struct
import zlib

import numpy as np
import pytest
from PIL import Image, ImageOps

from fedinspect.photos import cache, pixels
from fedinspect.photos.collection import read_collection
from fedinspect.photos.pixels import UnreadablePhoto, decode, load_upright
from samples import heater_task, lay_out, picture

ORANGE = (230, 120, 30)
LABELS = {"classes.txt": "flue", "a.txt": "0 .5 .5 .2 .2", "b.txt": "0 .5 .5 .2 .2"}


def encoded(image, format):
    file = io.BytesIO()
    image.save(file, format)
    return file.getvalue()


@pytest.mark.parametrize(
    ("image", "format", "colour"),
    [
        (Image.new("RGB", (40, 20), ORANGE), "WEBP", ORANGE),
        (Image.new("RGB", (40, 20), ORANGE).convert("CMYK"), "JPEG", ORANGE),
        (Image.new("RGB", (40, 20), ORANGE).quantize(), "PNG", ORANGE),
        (Image.new("RGBA", (40, 20), (*ORANGE, 255)), "PNG", ORANGE),
        (Image.new("RGBA", (40, 20), (0, 0, 0, 0)), "PNG", (255, 255, 255)),
        (Image.new("L", (40, 20), 90), "JPEG", (90, 90, 90)),
        (Image.new("I;16", (40, 20), 90 << 8), "PNG", (90, 90, 90)),
        (Image.new("I;16", (40, 20), 90 << 8), "TIFF", (90, 90, 90)),
    ],
)
def test_colours(image, format, colour):
    decoded = decode(encoded(image, format), 64)
    assert (decoded.image.mode, decoded.image.size, decoded.size) == ("RGB", (64, 32), (40, 20))
    np.testing.assert_allclose(decoded.image.getpixel((9, 9)), colour, atol=4)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_photos_come_upright(format, orientation):
    content = picture(size=(800, 400), format=format, orientation=orientation)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(content)))
    decoded = decode(content, 96)
    assert decoded.size == upright.size
    difference = np.asarray(decoded.image, float) - upright.resize(decoded.image.size)
    assert np.abs(difference).mean() < 3


def test_an_iphone_heic(data):
    image, size = load_upright(data / "formats/phone/IMG_5195.HEIC", 416)
    assert max(image.size) == 416 < max(size)
    assert np.asarray(image).std() > 20


@pytest.mark.filterwarnings("ignore:Image size")
@pytest.mark.parametrize("side", [17_000, 60_000])
def test_too_many_pixels_are_refused_from_the_header(side):
    png = encoded(Image.new("L", (1, 1)), "PNG")
    header = b"IHDR" + struct.pack(">II", side, side) + png[24:29]
    with pytest.raises(UnreadablePhoto, match="256 megapixels"):
        decode(png[:12] + header + struct.pack(">I", zlib.crc32(header)) + png[33:], 64)


def test_a_huge_file_and_a_pipe_are_refused_unread(tmp_path):
    with (tmp_path / "huge.jpg").open("wb") as file:
        file.truncate(pixels.MAX_FILE_BYTES + 1)
    os.mkfifo(tmp_path / "pipe.jpg")
    for name, reason in (("huge.jpg", "256 MiB"), ("pipe.jpg", "not an ordinary file")):
        with pytest.raises(UnreadablePhoto, match=reason):
            load_upright(tmp_path / name, 64)


def test_only_new_and_changed_photos_are_decoded_again(tmp_path, monkeypatch):
    decoded = []
    monkeypatch.setattr(cache, "decode", lambda *given: decoded.append(1) or decode(*given))
    lay_out(tmp_path, LABELS | {"a.bmp": picture(1, format="BMP")})
    [first] = read_collection(tmp_path, heater_task()).photos
    lay_out(tmp_path, {"b.jpg": picture(2)})
    assert (len(read_collection(tmp_path, heater_task()).photos), len(decoded)) == (2, 2)

    before = (tmp_path / "a.bmp").stat()
    lay_out(tmp_path, {"a.bmp": picture(3, format="BMP")})
    os.utime(tmp_path / "a.bmp", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert read_collection(tmp_path, heater_task()).photos[0].digest != first.digest
    assert not list(cache.cache_folder().rglob(f"{first.digest}*"))
    with pytest.raises(UnreadablePhoto, match="changed"):
        cache.cached_pixels(tmp_path, first, 576)
    assert sorted(path.name for path in tmp_path.iterdir()) == sorted([*LABELS, "a.bmp", "b.jpg"])


def test_a_lost_cache_gives_the_same_pixels(tmp_path):
    [photo] = read_collection(
        lay_out(tmp_path, LABELS | {"a.jpg": picture(7)}), heater_task()
    ).photos
    hit = cache.cached_pixels(tmp_path, photo, 576)
    for copy in cache.cache_folder().rglob(f"{photo.digest}*"):
        copy.write_bytes(b"")
    assert cache.cached_pixels(tmp_path, photo, 576).tobytes() == hit.tobytes()
