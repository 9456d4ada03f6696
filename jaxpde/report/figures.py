"""What the plots share."""

import io
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from jaxpde.text import printable

# Okabe and Ito's, which stay apart for the colour-blind. So do these maps.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
LEVELS, SIGNED, CHANCES = "viridis", "RdBu_r", "Oranges"

_DPI = 130
_is_offscreen = ContextVar("is_offscreen", default=False)


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def literal(text: str) -> str:
    """A user's text, which Matplotlib must neither typeset as mathematics nor drop from a legend."""
    escaped = printable(text).replace("$", r"\$")
    return f"\u200b{escaped}" if text.startswith("_") else escaped


def with_unit(label: str, unit: str) -> str:
    return f"{label} ({unit})" if unit else label


def panels(
    count: int, *, columns: int = 3, size: tuple[float, float] = (3.4, 2.5), **options: Any
) -> tuple[Any, Any]:
    """A figure, and a flat array of its axes."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figure = _new_figure(figsize=(size[0] * columns + 1, size[1] * rows + 0.3), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **options).ravel()
    for place, spare in enumerate(axes[count:], start=count):
        spare.remove()
        axes[place - columns].xaxis.set_tick_params(labelbottom=True)
    for axis in axes[:count]:
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes[:count]


def as_png(draw: Callable[[], Any]) -> bytes:
    """A figure for a page. It opens no window, and leaves no figure in pyplot."""
    token = _is_offscreen.set(True)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph|constrained_layout")  # from unusual or long names
            figure = draw()
            figure.savefig(content := io.BytesIO(), format="png", dpi=_DPI, pil_kwargs={"compress_level": 3})
    finally:
        _is_offscreen.reset(token)
    if figure.canvas.manager:  # a user's function made it with pyplot
        from matplotlib import pyplot

        pyplot.close(figure)
    return content.getvalue()


def from_png(png: bytes) -> Any:
    """A figure that shows what `as_png` gave."""
    from matplotlib.image import imread

    pixels = imread(io.BytesIO(png))
    figure = _new_figure(figsize=(pixels.shape[1] / _DPI, pixels.shape[0] / _DPI))
    axis = figure.add_axes((0, 0, 1, 1))
    axis.imshow(pixels)
    axis.axis("off")
    return figure


def _new_figure(**options: Any) -> Any:
    if _is_offscreen.get():
        from matplotlib.figure import Figure

        return Figure(**options)
    from matplotlib import pyplot

    return pyplot.figure(**options)
