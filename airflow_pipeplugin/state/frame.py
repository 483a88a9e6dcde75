"""The envelope of all stored values: a checksum, a format version, a MessagePack tree, and the large buffers."""

import struct
from collections.abc import Sequence

import xxhash

from airflow_pipeplugin.state.errors import DamagedError, FormatError
from airflow_pipeplugin.state.storage import Bytes

FORMAT = 1
MAGIC = b"PIPEPLUG"
SEAL = struct.Struct("<8sQ")  # the magic, and the checksum of all that follows
HEADER = struct.Struct("<IQ")  # the format version, and the length of the tree


def seal(tree: bytes, buffers: Sequence[Bytes]) -> list[Bytes]:
    body = [HEADER.pack(FORMAT, len(tree)), tree, *buffers]
    checksum = xxhash.xxh3_64()
    for piece in body:
        checksum.update(piece)
    return [SEAL.pack(MAGIC, checksum.intdigest()), *body]


def checksum_of(data: Bytes) -> int:
    """The checksum that a sealed value, or its first piece, starts with."""
    return int(SEAL.unpack_from(data)[1])


def unseal(data: Bytes) -> tuple[memoryview, memoryview]:
    """The tree and the buffers. The checksum is tested first, so that damage never passes for a newer version."""
    view, start = memoryview(data), SEAL.size + HEADER.size
    if len(view) < start or SEAL.unpack_from(view) != (MAGIC, xxhash.xxh3_64_intdigest(view[SEAL.size :])):
        raise DamagedError("The stored value is damaged: it is cut short or does not match its checksum.")
    version, length = HEADER.unpack_from(view, SEAL.size)
    if version > FORMAT:
        raise FormatError.newer("The stored value", version, FORMAT)
    return view[start : start + length], view[start + length :]
