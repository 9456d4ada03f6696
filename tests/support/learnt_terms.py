"""The notebook that learns the diffusion and the growth, and truths that it can be tried on."""

import json

import numpy as np

from tests.support.paths import TOP

K = 1700
TRUTHS = {
    "crowding": (lambda u: 0.01 + 0.05 * (u / K) ** 2, lambda u: 1.2 * u * (1 - (u / K) ** 1.5)),
    "porous": (lambda u: 0.05 * np.maximum(u, 0) / K, lambda u: 1.1 * u * (1 - u / K)),
    "adhesion": (
        lambda u: 0.03 * (1 - 2.4 * u / K * (1 - u / K)),
        lambda u: 2.5 * u * (1 - u / K) * (u / K + 0.2),
    ),
    "contact inhibition": (
        lambda u: 0.035 * np.exp(-1.5 * u / K),
        lambda u: 0.8 * u * np.log(1.05 / (u / K + 0.05)),
    ),
}


def definitions():
    """The names that the notebook's cells with this tag define."""
    cells = json.loads((TOP / "notebooks" / "7_learn_the_terms.ipynb").read_text(encoding="utf-8"))["cells"]
    names = {}
    for cell in cells:
        if "definitions" in cell["metadata"].get("tags", ()):
            exec("".join(cell["source"]), names)
    return names


def largest_errors(notebook, truth, *, wells, seed):
    """Of the learnt diffusion and growth, where the data reach."""
    terms = dict(zip(("diffusion", "growth"), TRUTHS[truth], strict=True))
    result = notebook["learn"](notebook["simulate"](**terms, wells=wells, seed=seed))
    return notebook["largest_errors"](result, terms)
