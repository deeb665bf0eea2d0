"""Detections as a map layer."""

import json
import logging

import numpy as np
from mmengine.logging import print_log

from ..datasets.images import Raster
from ..datasets.images.georeference import Unplaced, longitudes_and_latitudes
from .detections import Detections

_DECIMALS = 9  # of a degree: a tenth of a millimetre


def geojson(image: Raster, found: Detections) -> str | None:
    """Return an RFC 7946 feature collection, or None if the image is not georeferenced."""
    try:
        corners = None if image.path is None else longitudes_and_latitudes(image.path, found.corners)
    except Unplaced as error:
        print_log(f"No GeoJSON for {error}", "current", logging.WARNING)
        return None
    if corners is None:
        return None
    features = (
        {
            "type": "Feature",
            "properties": {"class": name, "score": round(score, 6)},
            "geometry": {"type": "Polygon", "coordinates": [ring.tolist()]},
        }
        for name, score, ring in zip(found.names, found.scores.tolist(), _rings(corners), strict=True)
    )
    # One at a time: as Python objects, they take five times the room of their text.
    return '{"type": "FeatureCollection", "features": [\n' + ",\n".join(map(json.dumps, features)) + "\n]}\n"


def _rings(corners: np.ndarray) -> np.ndarray:
    """N×4×2 corners to closed, anticlockwise rings."""
    # A box on the antimeridian stays one polygon, just past ±180°, and does not go round the Earth.
    longitudes = np.unwrap(corners[..., 0], period=360)
    longitudes -= 360 * np.round(longitudes.mean(axis=1, keepdims=True) / 360)
    corners = np.stack([longitudes, corners[..., 1]], axis=-1)
    first, second = (corners[:, 2] - corners[:, 0]).T, (corners[:, 3] - corners[:, 1]).T
    clockwise = first[0] * second[1] < first[1] * second[0]
    corners[clockwise] = corners[clockwise, ::-1]
    return corners[:, [0, 1, 2, 3, 0]].round(_DECIMALS)
