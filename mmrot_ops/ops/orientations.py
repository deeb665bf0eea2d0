"""The turn of orientation channels that makes RoIAlign rotation-invariant."""

from torch import Tensor

from ..reference.roi_align import turn_orientations as plain_turn
from .checks import check_int, coordinate_dtype
from .features import as_features, empty_features
from .library import Op

turn = Op(
    "turn_orientations(Tensor pooled, Tensor angles, int orientations, bool transpose, bool channels_last) "
    "-> Tensor"
)


def turn_orientations(pooled: Tensor, angles: Tensor, orientations: int, channels_last: bool) -> Tensor:
    if pooled.shape[1] % check_int("num_orientations", orientations, 1):
        raise ValueError(f"num_orientations must divide the {pooled.shape[1]} channels, got {orientations}")
    return turn(pooled, angles.detach().to(coordinate_dtype(pooled)), orientations, False, channels_last)


@turn.fake
def _(pooled: Tensor, channels_last: bool) -> Tensor:
    return empty_features(pooled, pooled.shape, channels_last)


@turn.plain
def _(pooled: Tensor, angles: Tensor, orientations: int, transpose: bool, channels_last: bool) -> Tensor:
    return as_features(plain_turn(pooled, angles, orientations, transpose), pooled, channels_last)


@turn.gradient("pooled")
def _(grad: Tensor, angles: Tensor, orientations: int, transpose: bool, channels_last: bool) -> Tensor:
    return turn(grad, angles, orientations, not transpose, channels_last)
