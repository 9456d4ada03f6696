"""Lists of numbers as they are typed on the command line."""

from collections.abc import Iterable

import numpy as np

from jaxpde.errors import InputError

_MOST = 1_000_000


def numbers(text: str) -> np.ndarray:
    """From "1,2,5", "1 2 5", or "0:10:101" for 101 numbers from 0 to 10."""
    try:
        if ":" not in text:
            return np.array(text.replace(",", " ").replace(";", " ").split(), float)
        first, last, count = text.split(":")
        if 1 < int(count) <= _MOST:
            return np.linspace(float(first), float(last), int(count))
    except ValueError:
        pass
    raise InputError(
        f"{text!r} is no list of numbers. Write 1,2.5,5, or FIRST:LAST:COUNT with a count of 2 to {_MOST:,}."
    )


def named_lists(texts: Iterable[str]) -> dict[str, np.ndarray]:
    """From texts such as "dose=1,2"."""
    lists = {}
    for text in texts:
        name, sign, values = text.rpartition("=")
        if not sign:
            raise InputError(f"write an input as NAME=1,2,5; got {text!r}.")
        lists[name.strip()] = numbers(values)
    return lists
