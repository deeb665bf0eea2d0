import contextlib
import http.server
import os
import threading

import numpy as np
import pytest
import rasterio
from PIL import Image, ImageOps

from mmrot_ops.datasets.images import open_image, read_image, tiff
from mmrot_ops.datasets.images.georeference import longitudes_and_latitudes
from mmrot_ops.errors import InputError

from .geotiff import write_tiff

BANDS = np.random.default_rng(0).integers(0, 256, (70, 90, 8), np.uint8)
RGB, BGR, GREY = BANDS[..., :3], BANDS[..., 2::-1], BANDS[..., 0]
pytestmark = pytest.mark.filterwarnings("ignore::rasterio.errors.NotGeoreferencedWarning")
TILED = dict(tiled=True, blockxsize=32, blockysize=32)
TYPES = {
    "uint8": lambda x: x,
    "int8": lambda x: (x - 128.0).astype(np.int8),
    "uint16": lambda x: x.astype(np.uint16) * 257,
    "int16": lambda x: x.astype(np.int16) * 9 - 1000,
    "uint32": lambda x: x.astype(np.uint32) + 4_000_000_000,
    "int64": lambda x: x.astype(np.int64) * 1000,
    "float32": lambda x: (x / 255).astype(np.float32),
    "float64": lambda x: x * 1e-9 - 30,
    "complex64": lambda x: (x * np.exp(1j * x.astype(float))).astype(np.complex64),
}


@pytest.mark.parametrize("dtype", TYPES)
@pytest.mark.parametrize("count", [1, 2, 3, 4, 5, 8])
@pytest.mark.parametrize("interleave", ["band", "pixel"])
def test_any_type_and_number_of_bands(tmp_path, dtype, count, interleave):
    path = write_tiff(tmp_path / "a.tif", TYPES[dtype](BANDS[..., :count]), interleave=interleave)
    np.testing.assert_array_equal(read_image(path), BGR if count > 2 else GREY)


@pytest.mark.parametrize("compress", ["deflate", "lzw", "zstd", "lerc", "packbits", "lzma"])
@pytest.mark.parametrize("layout", [{}, TILED, dict(bigtiff="yes", endianness="big")])
def test_any_compression_and_layout(tmp_path, compress, layout):
    path = write_tiff(tmp_path / "a.tif", RGB, compress=compress, **layout)
    np.testing.assert_array_equal(read_image(path), BGR)


def test_bands_come_from_the_option_then_the_tags_then_the_order(tmp_path, monkeypatch):
    said = []
    monkeypatch.setattr(tiff, "print_log", lambda text, _: said.append(text))
    monkeypatch.setattr(tiff, "_reported_band_counts", set())
    colours = ["undefined", "blue", "green", "red"]
    tagged = write_tiff(tmp_path / "a.tif", BANDS[..., :4], colours, photometric="minisblack")
    np.testing.assert_array_equal(read_image(tagged), BANDS[..., 1:4])
    plain = write_tiff(tmp_path / "b.tif", BANDS)
    np.testing.assert_array_equal(read_image(plain, (5, 3, 2)), BANDS[..., [1, 2, 4]])
    assert not said
    read_image(plain), read_image(plain)
    assert len(said) == 1 and "8 bands and no colour tags. Reading bands 1,2,3" in said[0]


def test_values_that_stand_for_colours(tmp_path):
    picture = Image.fromarray(RGB).quantize(200)
    picture.save(tmp_path / "palette.tif")
    np.testing.assert_array_equal(read_image(tmp_path / "palette.tif")[..., ::-1], picture.convert("RGB"))
    np.testing.assert_array_equal(
        read_image(write_tiff(tmp_path / "a.tif", GREY // 16, nbits=4)), GREY // 16 * 17
    )
    for pixels in (GREY, GREY.astype(np.uint16) * 257):
        path = write_tiff(tmp_path / "a.tif", pixels, photometric="miniswhite")
        np.testing.assert_array_equal(read_image(path), 255 - GREY)


@pytest.mark.parametrize("tag", range(1, 9))
def test_the_orientation_tag_is_applied(tmp_path, tag):
    picture = Image.fromarray(RGB)
    picture.save(tmp_path / "a.tif", tiffinfo={274: tag}, big_tiff=tag % 2 == 0)
    picture.getexif()[274] = tag
    upright = np.array(ImageOps.exif_transpose(picture))[..., ::-1]
    np.testing.assert_array_equal(read_image(tmp_path / "a.tif"), upright)
    np.testing.assert_array_equal(open_image(tmp_path / "a.tif").read((5, 9, 30, 41)), upright[9:41, 5:30])


@pytest.mark.parametrize("kind", ["nodata", "nan", "alpha", "mask", "aux.xml"])
def test_blank_windows(tmp_path, kind):
    pixels = np.dstack([RGB, np.full_like(GREY, 255)])
    pixels[:, :40] = 0
    pixels[0, 0, 1] = kind in ("nodata", "alpha")  # One band of one pixel is enough.
    path = tmp_path / "a.tif"
    if kind == "nan":
        write_tiff(path, np.where(pixels[..., 3:], RGB, np.nan))
    else:
        write_tiff(path, pixels[..., : 3 + (kind == "alpha")], nodata=0 if kind == "nodata" else None)
    if kind == "mask":
        with rasterio.open(path, "r+") as file:
            file.write_mask(pixels[..., 3])
    if kind == "aux.xml":
        band = '<PAMRasterBand band="1"><NoDataValue>0</NoDataValue></PAMRasterBand>'
        (tmp_path / "a.tif.aux.xml").write_text(f"<PAMDataset>{band}</PAMDataset>")
    image = open_image(path)
    assert image.is_blank((0, 1, 40, 70)) and not image.is_blank((0, 1, 41, 70))
    assert image.is_blank((0, 0, 40, 70)) == (not pixels[0, 0, 1])
    np.testing.assert_array_equal(image.read(), pixels[..., 2::-1])


@pytest.mark.parametrize("compress", ["deflate", "lzw", "zstd", "jpeg", "packbits"])
@pytest.mark.parametrize("layout", [dict(blockysize=80), TILED])
@pytest.mark.parametrize("fill", [b"", b"\0"])
def test_a_file_with_half_its_bytes_is_refused(tmp_path, compress, layout, fill):
    path = write_tiff(tmp_path / "a.tif", RGB // 8, compress=compress, **layout)
    data = path.read_bytes()
    path.write_bytes(data[: len(data) // 2] + fill * (len(data) - len(data) // 2))
    with pytest.raises(InputError, match=r"a\.tif: cannot be read"):
        open_image(path).digest()


@pytest.mark.parametrize(
    ("side", "block", "message"),
    [
        (140_000, 4096, "more than 17,179,869,184 pixels"),
        (40_000, 32768, "TILED=YES"),
        (40_000, 512, "at once"),
    ],
)
def test_limits_are_applied_from_the_header(tmp_path, side, block, message):
    layout = dict(tiled=True, blockxsize=block, blockysize=block, sparse_ok=True, compress="deflate")
    rasterio.open(tmp_path / "a.tif", "w", "GTiff", side, side, 1, dtype="uint16", **layout).close()
    with pytest.raises(InputError, match=message):
        read_image(tmp_path / "a.tif")


@pytest.mark.parametrize("name", ["港 a!b?c#d.tif", "zip:a.tif", os.fsdecode(b"caf\xe9.tif"), "a.png"])
def test_any_name(tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    write_tiff(tmp_path / "plain.tif", RGB).rename(name)
    np.testing.assert_array_equal(read_image(name), BGR)


@pytest.fixture
def server():
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_GET(self):
            server.requests.append(self.path)
            self.send_error(404)

        do_HEAD = do_GET

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.requests, server.url = [], f"/vsicurl/http://127.0.0.1:{server.server_port}/a.tif"
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


def vrt(source):
    return f"""<VRTDataset rasterXSize="90" rasterYSize="70">
        <Metadata><MDI key="INTERNAL_MASK_FLAGS_1">2</MDI></Metadata>
        <VRTRasterBand dataType="Byte" band="1">
        <SimpleSource><SourceFilename>{source}</SourceFilename></SimpleSource></VRTRasterBand></VRTDataset>"""


def test_a_vrt_is_no_image(tmp_path):
    (tmp_path / "a.tif").write_text(vrt(write_tiff(tmp_path / "private.tif", GREY)))
    with pytest.raises(InputError, match="of another type"):
        read_image(tmp_path / "a.tif")


def test_side_files_lead_nowhere(tmp_path, server):
    path = write_tiff(tmp_path / "a.tif", RGB, crs="EPSG:32633")
    for suffix in (".ovr", ".msk", ".aux"):
        (tmp_path / f"a.tif{suffix}").write_text(vrt(server.url))
    url = server.url.removeprefix("/vsicurl/")
    (tmp_path / "a.tif.aux.xml").write_text(f"<PAMDataset><SRS>{url}</SRS></PAMDataset>")
    np.testing.assert_array_equal(read_image(path), BGR)
    assert open_image(path).shrunk(9).shape == (7, 9, 3)
    with contextlib.suppress(InputError):
        longitudes_and_latitudes(path, np.zeros(2))
    assert not server.requests


@pytest.mark.parametrize("inside", [True, False])
def test_metadata_leads_nowhere(tmp_path, server, inside):
    if inside:
        item = f'<Item name="OVERVIEW_FILE" domain="OVERVIEWS">{server.url}</Item>'
        Image.fromarray(RGB).save(
            tmp_path / "a.tif", tiffinfo={42112: f"<GDALMetadata>{item}</GDALMetadata>"}
        )
    else:
        write_tiff(tmp_path / "a.tif", RGB)
        item = f'<Metadata domain="OVERVIEWS"><MDI key="OVERVIEW_FILE">{server.url}</MDI></Metadata>'
        (tmp_path / "a.tif.aux.xml").write_text(f"<PAMDataset>{item}</PAMDataset>")
    with pytest.raises(InputError, match="names another file"):
        read_image(tmp_path / "a.tif")
    assert not server.requests
