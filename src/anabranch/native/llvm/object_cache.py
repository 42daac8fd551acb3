"""Object code on disk, so that a later process need not compile it again."""

import contextlib
import hashlib
import os
import sys
import tempfile
from collections.abc import Callable
from pathlib import Path

MOST_BYTES = 64 << 20
_DIGEST_BYTES = 32
#: Listing the folder is slow, so only about one write in this many checks its size.
_TRIM_EVERY = 16


def _folder() -> Path | None:
    chosen = os.environ.get("ANABRANCH_CACHE")
    if chosen == "":
        return None
    base = os.environ.get("LOCALAPPDATA" if sys.platform == "win32" else "XDG_CACHE_HOME")
    folder = Path(chosen or Path(base or Path.home() / ".cache") / "anabranch")
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    # Whoever can write here can run code in this process.
    status = folder.stat()
    if hasattr(os, "getuid") and (status.st_uid != os.getuid() or status.st_mode & 0o022):
        return None
    return folder


def fetch(key: str, build: Callable[[], bytes]) -> bytes:
    """The code for a key. With a cache that is damaged or cannot be written, it is built."""
    name = hashlib.sha256(key.encode()).digest()
    folder = None
    with contextlib.suppress(OSError, RuntimeError):
        if folder := _folder():
            path = folder / f"{name.hex()}.code"
            entry = path.read_bytes()
            if entry[:_DIGEST_BYTES] == hashlib.sha256(name + entry[_DIGEST_BYTES:]).digest():
                path.touch()
                return entry[_DIGEST_BYTES:]
    code = build()
    if folder:
        with contextlib.suppress(OSError):
            with tempfile.NamedTemporaryFile(dir=folder, suffix=".code", delete=False) as file:
                file.write(hashlib.sha256(name + code).digest() + code)
            os.replace(file.name, folder / f"{name.hex()}.code")
            if name[0] % _TRIM_EVERY == 0:
                trim(folder)
    return code


def trim(folder: Path) -> None:
    """Delete the entries that were used longest ago, down to `MOST_BYTES`."""
    entries = [(path.stat(), path) for path in folder.glob("*.code")]
    size = 0
    for status, path in sorted(entries, key=lambda entry: -entry[0].st_mtime):
        size += status.st_size
        if size > MOST_BYTES:
            path.unlink(missing_ok=True)
