import cv2
import numpy as np
import pytest

from mmrot_ops.datasets.images import cached_image, open_image, raster, read_image, stretch

from .geotiff import write_tiff

# Each part has another brightness, which a stretch of each window would even out.
SCENE = (np.add.outer(np.arange(300), np.arange(400))[..., None] * (1, 2, 3) + 7000).astype(np.uint16)
EXPECTED = (SCENE[..., ::-1] - 7000.0) * 255 / (698 * 3)


@pytest.fixture(params=[dict(blockysize=5), dict(tiled=True, blockxsize=32, blockysize=32)])
def path(request, tmp_path, monkeypatch):
    """A file that is large, measured by the limits."""
    monkeypatch.setattr(raster, "_PIECE", 3000)
    monkeypatch.setattr(raster, "_HELD", 30000)
    monkeypatch.setattr(stretch, "_SAMPLES", 5000)
    return write_tiff(tmp_path / "a.tif", SCENE, **request.param)


def test_windows_share_one_stretch(path):
    image = open_image(path)
    for left, top, right, bottom in [
        (0, 0, 64, 64),
        (50, 0, 114, 64),
        (333, 250, 500, 500),
        (0, 0, 400, 300),
    ]:
        window = image.read((left, top, right, bottom))
        np.testing.assert_allclose(window, EXPECTED[top:bottom, left:right], atol=0.51)


@pytest.mark.parametrize("scale", [0.125, 0.3, 1, 2])
def test_a_tile_is_the_window_at_the_scale(path, scale):
    expected = cv2.resize(EXPECTED[20:260, 40:360], None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
    np.testing.assert_allclose(open_image(path).tile((40, 20, 360, 260), scale), expected, atol=1.5)


def test_shrinking_by_pieces(path):
    expected = cv2.resize(EXPECTED, (148, 111), interpolation=cv2.INTER_AREA)
    np.testing.assert_allclose(open_image(path).shrunk(148), expected, atol=1.5)


def test_the_digest_and_the_cache_depend_on_the_pixels_alone(path, tmp_path):
    pixels = read_image(path)
    assert open_image(path).digest() == open_image(pixels).digest() != open_image(pixels[::-1]).digest()
    for bands in (None, (2,), None):
        np.testing.assert_array_equal(
            cached_image(path, bands, tmp_path / "c").read(), read_image(path, bands)
        )
    assert len(list((tmp_path / "c").iterdir())) == 2
