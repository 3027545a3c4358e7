"""The user's cache folder, which commands that run at the same time share."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock
from platformdirs import user_cache_path

from convchain.hdl.errors import InputError


def cache_folder() -> Path:
    return user_cache_path("convchain")


@contextmanager
def locked(name: str) -> Iterator[Path]:
    """Yield the folder once no other process is working on `name`."""
    folder = cache_folder()
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with FileLock(folder / f"{name}.lock"):
            yield folder
    except OSError as error:
        raise InputError(f"cannot use the cache folder {folder}: {error.strerror}") from error
