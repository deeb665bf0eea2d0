import cv2
import numpy as np
import pytest

from mmrot_ops.datasets.generated import generate_scene
from mmrot_ops.datasets.images import open_image, read_image

from .geotiff import write_tiff

RNG = np.random.default_rng(0)
SCENE = cv2.normalize(generate_scene(RNG, 200, 240)[0], None, 0, 255, cv2.NORM_MINMAX)
FINE = SCENE + RNG.uniform(-0.5, 0.5, SCENE.shape) * (SCENE % 255 > 0)  # as a sensor of more bits sees it


def error(pixels, expected=SCENE):
    return np.abs(pixels.astype(int) - expected).max()


def test_8_bits_are_never_stretched(tmp_path):
    dim = SCENE // 16 + 100
    assert error(read_image(write_tiff(tmp_path / "a.tif", dim[..., ::-1], nodata=100)), dim) == 0


@pytest.mark.parametrize(
    ("gain", "offset"), [(4, 0), (8, 0), (11, 0), (40, 0), (2, 300), (3, 29000), (257, 0)]
)
@pytest.mark.parametrize("outlier", [None, 0, 2000, 65535])
def test_a_dead_or_hot_pixel_changes_nothing(gain, offset, outlier):
    pixels = (FINE * gain + offset).round().astype(np.uint16)
    clean = open_image(pixels).read()
    assert error(clean) <= 1
    if outlier is not None:
        pixels[0, 0] = outlier
        assert error(open_image(pixels).read()[1:], clean[1:]) <= 1


@pytest.mark.parametrize(
    ("dtype", "fill", "tagged"),
    [
        ("uint16", 0, False),
        ("uint16", 65535, False),
        ("uint16", 5000, True),
        ("int16", -9999, False),
        ("float32", np.nan, False),
        ("float32", np.inf, False),
        ("float32", np.finfo(np.float32).min, True),
    ],
)
def test_a_border_does_not_count(tmp_path, dtype, fill, tagged):
    pixels = np.full((600, 240, 3), fill, dtype)
    pixels[:200] = FINE[..., ::-1] * 4 + 5100
    read = read_image(write_tiff(tmp_path / "a.tif", pixels, nodata=fill if tagged else None))
    assert error(read[:200]) <= 1
    assert not tagged or not read[200:].any()


@pytest.mark.parametrize(("fills", "dead"), [((60000,), 65535), ((-9999, 0), -3e38), ((0, 20000, 30000), -1)])
def test_nor_do_several_fills_beside_a_dead_pixel(fills, dead):
    pixels = np.vstack([FINE * 4 + 5100, *(np.full((50, 240, 3), fill) for fill in fills)])
    pixels[-1, -1] = dead
    assert error(open_image(pixels.astype(np.float32)).read()[:200]) <= 1


def test_bands_that_lie_apart_are_stretched_apart():
    grey = cv2.normalize(cv2.blur(FINE.mean(axis=2), (5, 5)), None, 0, 255, cv2.NORM_MINMAX)[..., None]
    hazy = (grey * (2.5, 3.5, 3) + (520, 330, 150)).round().astype(np.uint16)
    read = open_image(hazy).read().astype(int)
    assert np.ptp(read, axis=2).max() <= 2 and np.ptp(read) == 255


def test_open_water_keeps_its_colour():
    sea = open_image(np.random.default_rng(0).normal((1700, 1450, 1150), 20, (99, 99, 3))).read()
    assert (np.diff(sea.mean(axis=(0, 1))) < -60).all()


def test_glints_do_not_darken_a_satellite_scene():
    pixels = FINE * 3 + 200
    glints = RNG.random(SCENE.shape[:2]) < 0.003
    pixels[glints] = RNG.uniform(1000, 16000, (glints.sum(), 1))
    assert abs(np.median(open_image(pixels.astype(np.uint16)).read()) - np.median(SCENE)) < 15


@pytest.mark.parametrize(("gain", "offset", "black", "white"), [(16, 0, 0, 4095), (9, 29000, 29630, 31250)])
def test_the_few_warm_pixels_of_a_thermal_frame_keep_their_shades(gain, offset, black, white):
    frame = np.linspace(70, 160, 300)[:, None].repeat(300, axis=1)
    frame[:2, :60] = np.linspace(160, 250, 60)
    pixels = (frame * gain + offset).round().astype(np.uint16)
    assert error(open_image(pixels).read(), (pixels - black) * (255 / (white - black))) < 0.51


def test_the_objects_of_a_sparse_scene_keep_their_shades():
    land = np.linspace(60, 130, 300)[:, None].repeat(300, axis=1)
    land[:4, :20], land[9:13, :20] = np.linspace(200, 255, 20), np.linspace(0, 20, 20)
    assert error(open_image((land * 8).astype(np.uint16)).read(), land) <= 1


@pytest.mark.parametrize("waves", [10, 100])
def test_a_lone_ship_is_no_outlier(waves):
    sea = RNG.normal(800, waves, (300, 300))
    sea[:4, :20] = np.linspace(3000, 3600, 20)
    sea[9, 10:50:10] = 20000, 30000, 40000, 50000
    assert error(open_image(sea.astype(np.uint16)).read(), sea.clip(0, 4095) * 255 / 4095) <= 1


@pytest.mark.parametrize(("white", "share"), [(255, 0.3), (1023, 0.8), (4095, 0.72), (65535, 0.9)])
def test_absolute_brightness_stays_where_it_fills_the_range_or_loses_nothing(white, share):
    pixels = ((FINE / 255 * share + 0.05) * white).astype(np.uint16)
    assert error(open_image(pixels).read(), cv2.convertScaleAbs(pixels, alpha=255 / white)) == 0


@pytest.mark.parametrize(("value", "expected"), [(0.0, 0), (0.2, 51), (np.nan, 0), (-5.0, 0), (4095.0, 255)])
def test_a_flat_image(value, expected):
    assert (open_image(np.full((3, 4), value)).read() == expected).all()
