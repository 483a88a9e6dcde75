"""A numbered log of JSON records that is only ever added to. Whoever creates a number first has won it."""

import os
from typing import Any

import msgspec
import xxhash

from airflow_pipeplugin.state.errors import DamagedError, FormatError
from airflow_pipeplugin.state.storage import Storage, join

FORMAT = 1

Record = dict[str, Any]


class _Envelope(msgspec.Struct):
    format: int
    nonce: str
    checksum: str
    record: msgspec.Raw


class Log:
    """Records are numbered from 1."""

    def __init__(self, storage: Storage) -> None:
        self.storage = storage

    def numbers(self) -> list[int]:
        stems = (name.removesuffix(".json") for name in self.storage.list() if name.endswith(".json"))
        return sorted(int(stem) for stem in stems if stem.isdecimal())

    def read(self, number: int) -> Record:
        """Raises `FileNotFoundError`, `DamagedError`, or `FormatError` for a record from a newer release."""
        url = join(self.storage.url, _name(number))
        try:
            envelope = msgspec.json.decode(self.storage.read(_name(number)), type=_Envelope)
        except (msgspec.DecodeError, UnicodeDecodeError) as error:
            raise DamagedError(f"{url} is damaged: {error}") from None
        if envelope.checksum != _checksum(envelope.format, bytes(envelope.record)):
            raise DamagedError(f"{url} is damaged: it does not match its checksum")
        if envelope.format > FORMAT:
            raise FormatError.newer(url, envelope.format, FORMAT)
        return msgspec.json.decode(envelope.record, type=Record)

    def has(self, number: int) -> bool:
        try:
            self.storage.read(_name(number), 0, 1)  # one request, where asking whether it exists takes two
        except FileNotFoundError:
            return False
        return True

    def append(self, number: int, record: Record) -> bool:
        """Whether this call won the number."""
        body = msgspec.json.encode(record)
        envelope = _Envelope(FORMAT, os.urandom(12).hex(), _checksum(FORMAT, body), msgspec.Raw(body))
        data = msgspec.json.encode(envelope) + b"\n"
        # When a reply is lost the request is repeated, and loses to itself. The nonce tells.
        return self.storage.create(_name(number), data) or self.storage.read(_name(number)) == data


def _checksum(version: int, body: bytes) -> str:
    """It covers the version, so that damage never passes for a newer format."""
    return xxhash.xxh3_64_hexdigest(b"%d:%b" % (version, body))


def _name(number: int) -> str:
    return f"{number:06}.json"
