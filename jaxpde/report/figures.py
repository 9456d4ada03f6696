"""What the plots share."""

import base64
import io
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from jaxpde.text import printable

# Okabe and Ito's, which stay apart for the colour-blind. So do these maps.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")
LEVELS, SIGNED, CHANCES = "viridis", "RdBu_r", "Oranges"

_is_offscreen = ContextVar("is_offscreen", default=False)


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def literal(text: str) -> str:
    """A user's text, which Matplotlib must neither typeset as mathematics nor drop from a legend."""
    return "\u200b" * text.startswith("_") + printable(text).replace("$", r"\$")


def with_unit(label: str, unit: str) -> str:
    return f"{label} ({unit})" if unit else label


def panels(
    count: int, *, columns: int = 3, size: tuple[float, float] = (3.4, 2.5), **options: Any
) -> tuple[Any, Any]:
    """A figure, and a flat array of its axes."""
    if _is_offscreen.get():
        from matplotlib.figure import Figure as make
    else:
        from matplotlib.pyplot import figure as make  # type: ignore[assignment]

    columns = min(columns, count)
    rows = -(-count // columns)
    figure = make(figsize=(size[0] * columns + 1, size[1] * rows + 0.3), layout="constrained")
    axes = figure.subplots(rows, columns, squeeze=False, **options).ravel()
    for place, spare in enumerate(axes[count:], start=count):
        spare.remove()
        axes[place - columns].xaxis.set_tick_params(labelbottom=True)
    for axis in axes[:count]:
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes[:count]


def as_data_url(draw: Callable[[], Any]) -> str:
    """A figure as a PNG for a page. It opens no window, and leaves pyplot alone."""
    token = _is_offscreen.set(True)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Glyph|constrained_layout")  # from unusual or long names
            draw().savefig(content := io.BytesIO(), format="png", dpi=130, pil_kwargs={"compress_level": 3})
    finally:
        _is_offscreen.reset(token)
    return "data:image/png;base64," + base64.b64encode(content.getvalue()).decode()
