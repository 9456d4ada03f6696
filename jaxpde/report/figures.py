"""What the plots share."""

from typing import Any

# Okabe and Ito's, which stay apart for the colour-blind.
_COLOURS = ("#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000", "#999999")


def colour(index: int) -> str:
    return _COLOURS[index % len(_COLOURS)]


def literal(text: str) -> str:
    """A user's text, which Matplotlib must neither typeset as mathematics nor drop from a legend."""
    return "\u200b" * text.startswith("_") + text.replace("$", r"\$")


def panels(
    count: int, *, columns: int = 3, size: tuple[float, float] = (3.4, 2.5), **options: Any
) -> tuple[Any, Any]:
    """A figure, and a flat array of its axes."""
    import matplotlib.pyplot as plt

    columns = min(columns, count)
    rows = -(-count // columns)
    figure, axes = plt.subplots(
        rows,
        columns,
        figsize=(size[0] * columns + 1, size[1] * rows + 0.3),
        squeeze=False,
        layout="constrained",
        **options,
    )
    for spare in axes.flat[count:]:
        spare.remove()
    for axis in axes.flat[:count]:
        axis.spines[["top", "right"]].set_visible(False)
    return figure, axes.flat[:count]
