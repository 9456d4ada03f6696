"""Where the tests' files are."""

from pathlib import Path

TOP = Path(__file__).parents[2]
FILES = TOP / "tests" / "files"
FORMATS = TOP / "tests" / "formats"
FORMAT_1 = FORMATS / "1"
