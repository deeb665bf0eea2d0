"""Conversions between rotated boxes (cx cy w h angle, clockwise radians) and their four corners."""

import cv2
import numpy as np
from numpy.typing import ArrayLike


def corners_of(boxes: np.ndarray) -> np.ndarray:
    """N×5 boxes to N×4×2 corners, clockwise on screen."""
    cos, sin = np.cos(boxes[:, 4:]), np.sin(boxes[:, 4:])
    u, v = boxes[:, 2:3] * [-0.5, 0.5, 0.5, -0.5], boxes[:, 3:4] * [-0.5, -0.5, 0.5, 0.5]
    return boxes[:, None, :2] + np.stack([u * cos - v * sin, u * sin + v * cos], axis=-1)


def enclosing_box(points: ArrayLike) -> np.ndarray:
    """The smallest rotated box around some points."""
    points = np.asarray(points, np.float64).reshape(-1, 2)
    centre = points.mean(axis=0)  # OpenCV works in float32, where scene coordinates would eat the mantissa.
    (x, y), (w, h), degrees = cv2.minAreaRect((points - centre).astype(np.float32))
    return np.array([x + centre[0], y + centre[1], w, h, np.radians(degrees)])


def boxes_of(corners: ArrayLike) -> np.ndarray:
    """N×8 or N×4×2 corners to N×5 boxes."""
    return np.array([enclosing_box(quad) for quad in np.reshape(corners, (-1, 8))]).reshape(-1, 5)


def sides_of(corners: ArrayLike) -> np.ndarray:
    """N×8 or N×4×2 corners to the short and the long side of each box."""
    return np.sort(boxes_of(corners)[:, 2:4], axis=1)
