"""The format of a picture, from its first bytes."""

from pathlib import Path

_SIGNATURES = {
    "TIFF": (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+"),
    "PNG": (b"\x89PNG",),
    "JPEG": (b"\xff\xd8\xff",),
}


def picture_format(path: Path) -> str | None:
    with path.open("rb") as file:
        start = file.read(4)
    return next((name for name, signatures in _SIGNATURES.items() if start.startswith(signatures)), None)
