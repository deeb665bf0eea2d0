"""Which of an image's bands a model sees. They count from 1, in the order red, green, blue."""

from collections.abc import Sequence

from ...errors import InputError

Bands = tuple[int, ...]


def parse_bands(value: str | int | Sequence[int] | None) -> Bands | None:
    """Check the value of `--bands`, or of a config's `bands`."""
    if value is None:
        return None
    words = [str(word).strip() for word in (value if isinstance(value, Sequence) else [value])]
    if isinstance(value, str):
        words = [word.strip() for word in value.split(",")]
    if len(words) not in (1, 3) or not all(word.isdecimal() and int(word) > 0 for word in words):
        raise InputError(
            "The bands must be three numbers for red, green and blue, such as 3,2,1, or one for grey."
            f" They count from 1. Got {value!r}"
        )
    return tuple(map(int, words))


def check_bands(bands: Bands, count: int, source: str) -> None:
    if max(bands) > count:
        raise InputError(
            f"{source}: has no band {max(bands)}, only {count}. The bands to read are"
            f" {','.join(map(str, bands))}; `--bands` chooses others"
        )
