"""The bytes of a program file: a header, a description and the arrays' data."""

import hashlib
import os
import shutil
import stat
import struct
import uuid
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from anabranch.errors import ProgramError

MAGIC = b"\x89ABP\r\n\x1a\n"
VERSION = 1
ALIGNMENT = 64
LONGEST_DESCRIPTION = 128 << 20
LARGEST_FILE = 16 << 30

#: The magic, the version, the description's length and the data's. The checksum follows.
_FIELDS = struct.Struct("<8sQQQ")
_HEADER_SIZE = _FIELDS.size + hashlib.sha256().digest_size
_COPY_AGAIN = "Copy it again, or save the program again."

Bytes = np.ndarray[Any, np.dtype[np.uint8]]


def write_file(path: str, description: bytes, data: Sequence[Bytes]) -> None:
    """Readers see the old file or the whole new one, whatever happens on the way."""
    description += b" " * (-len(description) % ALIGNMENT)
    length = sum(part.size for part in data)
    _check_limits("the program", len(description), length)
    fields = _FIELDS.pack(MAGIC, VERSION, len(description), length)
    target = os.path.realpath(path)
    if os.path.exists(target) and not os.path.isfile(target):
        raise ProgramError(f"{path!r} is not a regular file.\n  Give the path of a file to write.")
    draft = os.path.join(os.path.dirname(target), f".{uuid.uuid4().hex}.tmp")
    try:
        with open(draft, "xb") as file:
            with suppress(FileNotFoundError):
                shutil.copymode(target, draft)
            checksum = hashlib.sha256(fields)
            file.seek(_HEADER_SIZE)
            for part in (memoryview(description), *(array.data for array in data)):
                checksum.update(part)
                file.write(part)
            file.seek(0)
            file.write(fields + checksum.digest())
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    except OSError as error:
        if error.filename == draft:
            error.filename = path
        raise
    finally:
        with suppress(OSError):
            os.unlink(draft)


def read_file(path: str) -> tuple[bytes, Bytes]:
    """The description and the data, checked. Nothing larger than the file is ever allocated."""
    if not stat.S_ISREG(os.stat(path).st_mode):
        raise ProgramError(f"{path!r} is not a regular file.\n  Give the path of a saved program.")
    with open(path, "rb") as file:
        header = file.read(_HEADER_SIZE)
        described, length = _check_header(path, header, os.fstat(file.fileno()).st_size)
        description = file.read(described)
        memory = np.empty(length + ALIGNMENT, np.uint8)
        data = memory[-memory.ctypes.data % ALIGNMENT :][:length]
        file.readinto(data.data)
    checksum = hashlib.sha256(header[: _FIELDS.size])
    checksum.update(description)
    checksum.update(data.data)
    if checksum.digest() != header[_FIELDS.size :]:
        raise ProgramError(f"{path!r} was altered: its checksum does not match.\n  {_COPY_AGAIN}")
    memory.flags.writeable = data.flags.writeable = False
    return description, data


def _check_header(path: str, header: bytes, size: int) -> tuple[int, int]:
    if not MAGIC.startswith(header[: len(MAGIC)]):
        raise ProgramError(
            f"{path!r} is not an anabranch program.\n"
            "  Load a file that Program.save wrote. For an ONNX model, use anabranch.onnx.load."
        )
    if len(header) < _HEADER_SIZE:
        raise ProgramError(f"{path!r} is truncated: it has only {size} bytes.\n  {_COPY_AGAIN}")
    _, version, described, length = _FIELDS.unpack_from(header)
    if version > VERSION:
        raise ProgramError(
            f"{path!r} is in a newer format, version {version}; this anabranch reads version "
            f"{VERSION}.\n  Upgrade anabranch."
        )
    expected = _HEADER_SIZE + described + length
    if size != expected:
        what = "is truncated" if size < expected else "was altered"
        raise ProgramError(
            f"{path!r} {what}: it has {size:,} bytes, and its header says {expected:,}.\n"
            f"  {_COPY_AGAIN}"
        )
    if version < 1 or described % ALIGNMENT:
        raise ProgramError(f"{path!r} was altered: its header is invalid.\n  {_COPY_AGAIN}")
    _check_limits(repr(path), described, length)
    return described, length


def _check_limits(subject: str, described: int, length: int) -> None:
    if described > LONGEST_DESCRIPTION or _HEADER_SIZE + described + length > LARGEST_FILE:
        raise ProgramError(
            f"{subject} is too large: a program file holds at most {LARGEST_FILE >> 30} GiB, of "
            f"which {LONGEST_DESCRIPTION >> 20} MiB may be other than array data.\n"
            "  Pass the largest constants as arguments."
        )
