"""Write and read files."""

import json
import os
import stat
from pathlib import Path
from typing import Any

from gaussx._core.memory import require_memory
from gaussx._storage.encoding import decode, encode
from gaussx._storage.migrations import migrate_object
from gaussx._storage.schema import PUBLIC_TYPES

FORMAT_VERSION = 5
_VALUES_PER_BYTE = 3
"""Parsed JSON takes at most about as much memory as this many float64 for each byte."""


def save(obj: Any, path: str | os.PathLike[str]) -> None:
    """Save a distribution, prior, running estimate or estimator as JSON.

    The write is atomic: `path` holds either its earlier contents or the whole new file. A file
    that is replaced keeps its permissions. A pipe or a device is written to, and is not replaced.

    Parameters
    ----------
    obj : object
        What to save. `load` restores it exactly, and a stream resumes where it stopped.
    path : str or path-like
        The file to write or replace.
    """
    if type(obj) not in PUBLIC_TYPES:
        raise TypeError(
            "save takes a gaussx distribution, prior, running estimate or estimator and then a "
            f"path, but its first argument is a {type(obj).__name__}."
        )
    document = {"format": "gaussx", "version": FORMAT_VERSION, "object": encode(obj)}
    text = json.dumps(document, allow_nan=False, separators=(",", ":")) + "\n"
    target = Path(path)
    if target.exists() and not target.is_file():
        target.write_text(text, encoding="ascii")
    elif target.resolve().parent.is_dir():
        _replace_atomically(target.resolve(), text)
    else:
        raise FileNotFoundError(f"Cannot save to {path}: its directory does not exist.")


def _replace_atomically(target: Path, text: str) -> None:
    """Write a temporary file whose permissions never exceed those of `target`, then rename it."""
    temporary_path = target.with_name(f".gaussx-{os.urandom(6).hex()}.tmp")
    target_stat = target.stat() if target.exists() else None
    mode = target_stat.st_mode & stat.S_IRWXU if target_stat else 0o666
    try:
        with open(
            temporary_path, "xb", opener=lambda name, flags: os.open(name, flags, mode)
        ) as file:
            file.write(text.encode("ascii"))
            file.flush()
            os.fsync(file.fileno())
        if target_stat:
            _copy_permissions(target_stat, temporary_path)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def _copy_permissions(target_stat: os.stat_result, temporary_path: Path) -> None:
    mode = stat.S_IMODE(target_stat.st_mode)
    if temporary_path.stat().st_gid != target_stat.st_gid:
        try:
            os.chown(temporary_path, -1, target_stat.st_gid)
        except OSError:
            # The file keeps a different group, so limit that group to the permissions of others.
            mode &= ~stat.S_IRWXG | (mode << 3)
    temporary_path.chmod(mode)


def load(path: str | os.PathLike[str]) -> Any:
    """Load what `save` wrote. Nothing in the file is run as code.

    Parameters
    ----------
    path : str or path-like
        The file to read.

    Returns
    -------
    object
        The distribution, prior, running estimate or estimator.

    Raises
    ------
    ValueError
        If the file is truncated, inconsistent, or from a newer gaussx.
    MemoryError
        If it is too large for this machine.
    """
    source = Path(path)
    require_memory(
        _VALUES_PER_BYTE * source.stat().st_size, f"Loading {path}", "Is it the right file?"
    )
    try:
        document = json.loads(source.read_bytes())
    except (ValueError, RecursionError) as error:
        raise ValueError(f"{path} is truncated or is not JSON: {error}") from None
    if not isinstance(document, dict) or document.get("format") != "gaussx":
        raise ValueError(f"{path} is JSON, but gaussx.save did not write it.")
    version = document.get("version")
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise ValueError(
            f"{path} has format version {version}, and this gaussx reads up to {FORMAT_VERSION}. "
            "Upgrade gaussx."
        )
    try:
        if not isinstance(version, int) or version not in range(1, FORMAT_VERSION + 1):
            raise ValueError(f"its format version is {version!r}.")
        migrate_object(document["object"], version)
        loaded = decode(document["object"])
        if type(loaded) not in PUBLIC_TYPES:
            raise ValueError("it holds no gaussx object.")
    except KeyError as error:
        raise ValueError(f"{path} is inconsistent: it lacks {error}.") from None
    except (
        ValueError,
        TypeError,
        IndexError,
        AttributeError,
        ArithmeticError,
        RecursionError,
    ) as error:
        raise ValueError(f"{path} is inconsistent: {error}") from None
    return loaded
