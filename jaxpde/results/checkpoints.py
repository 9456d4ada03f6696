"""The states of unfinished and finished searches, each in a file named after what it came from."""

import zipfile
from contextlib import suppress
from pathlib import Path

import numpy as np

from jaxpde.io.atomic import replacing

CHECKPOINTS = "checkpoints"

_KEY_LENGTH = 32
_OWN_FILES = "[0-9a-f]" * _KEY_LENGTH + ".npz"


class CheckpointFolder:
    """Those of one command. They only save time, so one that cannot be read is computed again."""

    def __init__(self, run: Path, command: str):
        self._folder = run / CHECKPOINTS / command

    def read(self, key: str) -> list[np.ndarray] | None:
        try:
            with self._path(key).open("rb") as file, np.load(file, allow_pickle=False) as stored:
                return [stored[f"arr_{index}"][()] for index in range(len(stored.files))]
        except (OSError, ValueError, KeyError, EOFError, zipfile.BadZipFile):
            return None

    def write(self, key: str, leaves: list[np.ndarray]) -> None:
        with replacing(self._path(key), durable=False) as temporary, temporary.open("wb") as file:
            np.savez_compressed(file, *leaves)

    def is_empty(self) -> bool:
        return not any(self._folder.glob(_OWN_FILES))

    def clear(self) -> None:
        for path in self._folder.glob(_OWN_FILES):
            path.unlink()
        with suppress(OSError):
            self._folder.rmdir()

    def _path(self, key: str) -> Path:
        return self._folder / f"{key[:_KEY_LENGTH]}.npz"
