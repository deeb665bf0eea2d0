import struct
import subprocess
import sys

import cv2
import numpy as np
import pytest

from mmrot_ops.datasets.images import open_image, parse_bands, read_image, write_image
from mmrot_ops.errors import InputError

PIXELS = np.random.default_rng(0).integers(0, 256, (40, 60, 3), np.uint8)
GREY = PIXELS[..., 0]


@pytest.mark.parametrize(
    ("stored", "expected"),
    [
        (PIXELS, PIXELS),
        (GREY, GREY),
        (np.dstack([PIXELS, np.full_like(GREY, 255)]), PIXELS),
        (PIXELS.astype(np.uint16) * 257, PIXELS),
        (np.round(GREY * (4095 / 255)).astype(np.uint16), GREY),
        (GREY.astype(np.uint16) * 4 + 29000, GREY),
    ],
    ids=["colour", "grey", "alpha", "16 bits", "12 bits", "thermal band"],
)
@pytest.mark.parametrize("suffix", [".png", ".TIF"])
def test_pixels_come_back_as_8_bits(tmp_path, stored, expected, suffix):
    write_image(tmp_path / f"a{suffix}", stored)
    np.testing.assert_array_equal(read_image(tmp_path / f"a{suffix}"), expected)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".bmp", ".webp"])
@pytest.mark.parametrize("share", [0, 0.7])
def test_a_file_cut_short_is_refused(tmp_path, suffix, share):
    data = cv2.imencode(suffix, PIXELS)[1].tobytes()
    (tmp_path / f"a{suffix}").write_bytes(data[: int(len(data) * share)])
    with pytest.raises(InputError, match=f"a{suffix}: cannot be read"):
        read_image(tmp_path / f"a{suffix}")


@pytest.mark.parametrize("suffix", [".bmp", ".jpg"])
def test_too_many_pixels_are_refused_from_the_header(tmp_path, suffix):
    data = bytearray(cv2.imencode(suffix, PIXELS)[1])
    if suffix == ".bmp":
        struct.pack_into("<ii", data, 18, 40000, 40000)
    else:
        struct.pack_into(">HH", data, data.index(b"\xff\xc0") + 5, 40000, 40000)
    (tmp_path / f"a{suffix}").write_bytes(data)
    with pytest.raises(InputError, match="more than 1,073,741,824 pixels"):
        read_image(tmp_path / f"a{suffix}")


def test_a_jpeg_that_ends_in_zeros_is_refused_unless_they_follow_its_end(tmp_path):
    data = cv2.imencode(".jpg", PIXELS)[1].tobytes()
    thumbnail = cv2.imencode(".jpg", PIXELS[:8, :8])[1].tobytes()
    data = data[:2] + b"\xff\xe5" + struct.pack(">H", len(thumbnail) + 2) + thumbnail + data[2:]
    (tmp_path / "padded.jpg").write_bytes(data + bytes(500))
    assert read_image(tmp_path / "padded.jpg").shape == PIXELS.shape
    (tmp_path / "a.jpg").write_bytes(data[: len(data) // 2] + bytes(len(data) * 4))
    with pytest.raises(InputError, match=r"a\.jpg: cannot be read"):
        read_image(tmp_path / "a.jpg")


@pytest.mark.parametrize("array", [PIXELS > 0, PIXELS.transpose(2, 0, 1), PIXELS[:0], PIXELS[None]])
def test_other_arrays_are_refused(array):
    with pytest.raises(InputError, match=r"image: (expected H×W|the pixels are bool)"):
        open_image(array)


@pytest.mark.parametrize("suffix", [".png", ".tif"])
def test_bands_mean_the_same_in_any_file_and_in_its_array(tmp_path, suffix):
    write_image(tmp_path / f"a{suffix}", PIXELS)
    for source in (tmp_path / f"a{suffix}", PIXELS):
        np.testing.assert_array_equal(open_image(source, (1, 2, 3)).read(), PIXELS)
        np.testing.assert_array_equal(open_image(source, (3, 2, 1)).read(), PIXELS[..., ::-1])
        np.testing.assert_array_equal(open_image(source, (1,)).read(), PIXELS[..., 2])
        with pytest.raises(InputError, match=r"has no band 5, only 3\. The bands to read are 5,3,2"):
            open_image(source, (5, 3, 2))


def test_bands_are_one_or_three_numbers_from_1():
    assert [parse_bands(v) for v in ("3, 2,1", [5, 3, 2], 4, None)] == [(3, 2, 1), (5, 3, 2), (4,), None]
    for value in ("0,1,2", "1,2", "1,2,3,4", "r,g,b", "", [1.5], -1, True):
        with pytest.raises(InputError, match="They count from 1"):
            parse_bands(value)


@pytest.mark.slow
def test_a_png_needs_no_rasterio(tmp_path):
    write_image(tmp_path / "a.png", PIXELS)
    program = """
import pathlib, sys, numpy
sys.modules["rasterio"] = None
from mmrot_ops.datasets.images import georeference, read_image
path = pathlib.Path(sys.argv[1])
print(read_image(path).shape, georeference.longitudes_and_latitudes(path, numpy.zeros(2)))"""
    output = subprocess.check_output([sys.executable, "-c", program, tmp_path / "a.png"], text=True)
    assert output.strip() == "(40, 60, 3) None"
