import struct

import cv2
import numpy as np
import pytest

from mmrot_ops.datasets.images import as_8_bit, read_image, write_image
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


@pytest.mark.parametrize("array", [PIXELS / 255, PIXELS.transpose(2, 0, 1), PIXELS[:0], PIXELS[None]])
def test_other_arrays_are_refused(array):
    with pytest.raises(InputError, match=r"image: (expected H×W|the pixels are float64)"):
        as_8_bit(array, "image")
