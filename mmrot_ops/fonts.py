"""Users' text in pictures, in any script. matplotlib lays it out, and falls back from font to font."""

import functools
import math
import os
from importlib.resources import files

import numpy as np
from matplotlib.backends.backend_agg import RendererAgg
from matplotlib.font_manager import FontEntry, FontProperties, findfont, fontManager, get_font

_USUAL = "DejaVu Sans"  # It comes with matplotlib.


def families(text: str) -> list[str]:
    """The fonts that this text needs, for matplotlib's `family`."""
    return list(dict.fromkeys([_USUAL, *map(_family_with, sorted(set(text)))]))


@functools.cache
def _family_with(character: str) -> str:
    if get_font(findfont(_USUAL)).get_char_index(ord(character)):
        return _USUAL
    return next(
        (font.name for font in _others() if get_font(font.fname).get_char_index(ord(character))), _USUAL
    )


@functools.cache
def _others() -> list[FontEntry]:
    """Our font for Chinese, Japanese and Korean, and then those of the system."""
    fontManager.addfont(str(files("noto_cjk_sans_jp_regular") / "NotoSansCJKjp-Regular.otf"))
    # Last Resort has a placeholder for every character.
    usable = (
        font for font in fontManager.ttflist if os.path.isfile(font.fname) and "Last Resort" not in font.name
    )
    return sorted(usable, key=lambda font: (font.name != "Noto Sans CJK JP", font.weight != 400, font.name))


@functools.lru_cache(maxsize=4096)
def ink(text: str, height: int) -> np.ndarray:
    """One line of text, as the share of each pixel that it covers: height × its width, from 0 to 1."""
    text = "".join(char if char.isprintable() else "?" for char in text)  # A file's name need not be Unicode.
    font = FontProperties(family=families(text), size=0.8 * height)
    width = RendererAgg(1, 1, 72).get_text_width_height_descent(text, font, ismath=False)[0]
    renderer = RendererAgg(math.ceil(width) + 2, height, 72)
    renderer.draw_text(renderer.new_gc(), 1, round(0.78 * height), text, font, 0)
    return np.asarray(renderer.buffer_rgba())[..., 3] / np.float32(255)
