import json

import numpy as np
import pytest
from PIL import Image
from rasterio import CRS, Affine
from rasterio.control import GroundControlPoint

from mmrot_ops.datasets.images import open_image, write_image
from mmrot_ops.inference import geojson as module
from mmrot_ops.inference.detections import Detections
from tests.datasets.images.geotiff import write_tiff

pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")

PIXELS = np.zeros((40, 60, 3), np.uint8)
FOUND = Detections(np.array([[20, 10, 8.5, 4, 0.4]]), np.array([0.75]), np.array([1]), ["car", '船 "a"'])
RADIUS = 6378137  # of Web Mercator's sphere, in metres
NORTH_UP = Affine(0.5, 0, 1_500_000, 0, -0.5, 6_000_000)


def from_mercator(x, y):
    return np.degrees(x / RADIUS), np.degrees(np.arctan(np.sinh(y / RADIUS)))


def ring_of(path):
    (feature,) = json.loads(module.geojson(open_image(path), FOUND))["features"]
    assert feature["properties"] == {"class": '船 "a"', "score": 0.75}
    assert feature["geometry"]["type"] == "Polygon"
    (ring,) = np.array(feature["geometry"]["coordinates"])
    assert len(ring) == 5 and (ring[0] == ring[4]).all()
    x, y = (ring - ring[0]).T
    assert x[:-1] @ y[1:] > y[:-1] @ x[1:], "anticlockwise"
    return ring[:4]


def assert_lands(path, transform, to_degrees=from_mercator, corners=FOUND.corners[0]):
    x, y, _ = np.reshape(transform, (3, 3)) @ np.column_stack([corners, np.ones(4)]).T
    expected = np.column_stack(to_degrees(x, y))
    np.testing.assert_allclose(sorted(ring_of(path).tolist()), sorted(expected.tolist()), rtol=0, atol=2e-9)


@pytest.mark.parametrize(
    "transform",
    [NORTH_UP, Affine(0.4, 0.3, 1_500_000, 0.3, -0.4, -6_000_000), Affine(0.5, 0, -9_000_000, 0, 0.5, 100)],
    ids=["north up", "rotated", "south up"],
)
def test_projected(tmp_path, transform):
    assert_lands(write_tiff(tmp_path / "a.tif", PIXELS, crs="EPSG:3857", transform=transform), transform)


@pytest.mark.parametrize(("west", "shift"), [(13.4, 0), (250, -360), (180 - 19e-5, -360), (180 - 21e-5, 0)])
def test_geographic_and_across_the_antimeridian(tmp_path, west, shift):
    transform = Affine(1e-5, 0, west, 0, -1e-5, 52.5)
    path = write_tiff(tmp_path / "a.tif", PIXELS, crs="EPSG:4326", transform=transform)
    assert_lands(path, transform, lambda x, y: (x + shift, y))


def test_utm(tmp_path):
    """Zone 33's central meridian, 15° east, has the easting 500,000 m."""
    path = write_tiff(
        tmp_path / "a.tif", PIXELS, crs="EPSG:32633", transform=Affine(1, 0, 499_980, 0, -1, 10)
    )
    np.testing.assert_allclose(ring_of(path).mean(axis=0), (15, 0), atol=2e-9)


def test_control_points(tmp_path):
    points = [
        GroundControlPoint(y, x, 1_500_000 + x / 2, 6_000_000 - y / 2) for x in (0, 60) for y in (0, 40)
    ]
    assert_lands(
        write_tiff(tmp_path / "a.tif", PIXELS, crs="EPSG:3857", transform=None, gcps=points), NORTH_UP
    )


def place(path, world, system=".prj"):
    """A world file gives the centre of the first pixel."""
    path.with_suffix(world).write_text("0.5\n0\n0\n-0.5\n1500000.25\n5999999.75\n", newline="\r\n")
    if system == ".prj":
        path.with_suffix(".prj").write_text(CRS.from_epsg(3857).to_wkt(version="WKT1_ESRI"))
    elif system:
        path.with_name(path.name + system).write_text("<PAMDataset><SRS>EPSG:3857</SRS></PAMDataset>")


@pytest.mark.parametrize("names", ["tif tfw", "TIFF TFW", "jpg jgw", "png pngw", "bmp wld", "jp2 j2w"])
@pytest.mark.parametrize("system", [".prj", ".aux.xml"])
def test_a_world_file(tmp_path, names, system):
    suffix, world = names.split()
    write_image(path := tmp_path / f"a.b.{suffix}", PIXELS)
    place(path, f".{world}", system)
    assert_lands(path, NORTH_UP)


@pytest.mark.parametrize("suffix", ["tif", "jpg"])
def test_an_image_that_is_stored_on_its_side(tmp_path, suffix):
    exif = Image.Exif()
    exif[274] = 6
    Image.fromarray(PIXELS).save(path := tmp_path / f"a.{suffix}", exif=exif)
    place(path, ".wld")
    x, y = FOUND.corners[0].T
    assert_lands(path, NORTH_UP, corners=np.column_stack([y, 40 - x]))


def test_no_objects_make_an_empty_layer(tmp_path):
    image = open_image(write_tiff(tmp_path / "a.tif", PIXELS, crs="EPSG:3857"))
    assert json.loads(module.geojson(image, FOUND[:0])) == {"type": "FeatureCollection", "features": []}


def test_no_layer_without_a_place_on_the_earth(tmp_path, monkeypatch):
    said = []
    monkeypatch.setattr(module, "print_log", lambda text, *_: said.append(text))
    for name in ("a.png", "a.tif"):
        write_image(tmp_path / name, PIXELS)
        assert module.geojson(open_image(tmp_path / name), FOUND) is None
    assert module.geojson(open_image(PIXELS), FOUND) is None and not said

    place(tmp_path / "a.png", ".pgw", None)
    wrong = write_tiff(tmp_path / "b.tif", PIXELS, crs="EPSG:4326", transform=NORTH_UP)
    (tmp_path / "a.tfw").write_text("0.5 0 0")
    causes = {
        tmp_path / "a.png": "no coordinate system",
        wrong: "lie outside",
        tmp_path / "a.tif": "six numbers",
    }
    for path, cause in causes.items():
        assert module.geojson(open_image(path), FOUND) is None and cause in said.pop()
