"""From stored bytes to UTF-8: compression is told by the file's extension, and the encoding by the user."""

import codecs
import io
import re
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any, Protocol

from airflow_pipeplugin.data.block import Place, RecordError
from airflow_pipeplugin.data.sources.file import File

COMPRESSIONS = {"gz": "gzip", "gzip": "gzip", "bz2": "bz2", "xz": "lzma", "zst": "zstd", "zstd": "zstd"}

_WIDE_TEXT = re.compile(rb"\xff\xfe|\xfe\xff|[^\0]\0[^\0]\0|\0[^\0]\0[^\0]")
_NOT_TEXT = re.compile(  # gzip, zstd, xz, bzip2, zip, Parquet, old Excel, tar
    rb"(?s)\x1f\x8b|\x28\xb5\x2f\xfd|\xfd7zXZ|BZh\d1AY&SY|PK\x03\x04|PAR1\x15|\xd0\xcf\x11\xe0|.{256}\0ustar"
)


class Readable(Protocol):
    def read(self, size: int, /) -> bytes: ...


def compression(file: File) -> str | None:
    return COMPRESSIONS.get(file.name.rpartition(".")[2].lower()) if file.size else None


def is_utf8(encoding: str) -> bool:
    return codecs.lookup(encoding).name in ("utf-8", "utf-8-sig")


@contextmanager
def open_as_utf8(file: File, encoding: str) -> Iterator[Readable]:
    import lzma
    import zlib

    method = compression(file)
    try:
        with _decompressed(file.open(), method) as stream:
            yield stream if is_utf8(encoding) else _Recoded(stream, encoding)
    except UnicodeError as error:
        raise RecordError(f"{file.path} is not {encoding} text ({error}). Pass its own encoding as encoding=") from None
    except (EOFError, zlib.error, lzma.LZMAError, OSError) as error:
        if method is None or file.failed_with(error):
            raise
        raise RecordError(f"{file.path} is cut short or damaged ({error}). Replace it with a whole copy") from error


def _decompressed(stream: io.BufferedIOBase, method: str | None) -> Any:
    if method == "zstd":
        import pyarrow as pa

        return pa.CompressedInputStream(stream, "zstd")
    return import_module(method).open(stream) if method else stream


class _Recoded:
    """Bytes that the encoding lacks come out as invalid UTF-8, so that the record that holds them is the one blamed."""

    def __init__(self, stream: Any, encoding: str) -> None:
        self.text = io.TextIOWrapper(stream, encoding, errors="surrogateescape", newline="")

    def read(self, size: int) -> bytes:
        return self.text.read(size).encode(errors="surrogatepass")


def text_start(head: bytes, file: File) -> int:
    """The length of the byte-order mark. Refuses files whose lines would be valid UTF-8 only by accident."""
    if _WIDE_TEXT.match(head):
        raise RecordError(f"{Place(file.path, 1)}: this looks like UTF-16, not UTF-8. Pass encoding='utf-16'")
    if _NOT_TEXT.match(head):
        raise RecordError(
            f"{Place(file.path, 1)}: this is an archive, a workbook or Parquet, not text. "
            "Compressed text is read if its name ends in .gz, .bz2, .xz or .zst"
        )
    return len(codecs.BOM_UTF8) if head.startswith(codecs.BOM_UTF8) else 0


def bad_byte(error: UnicodeDecodeError, encoding: str) -> str:
    if not is_utf8(encoding):
        return f"a byte is not valid {encoding}. Pass the file's own encoding as encoding="
    return (
        f"byte 0x{error.object[error.start]:02x} is not valid UTF-8. "
        "If the file has another encoding, name it, as in encoding='cp1252'"
    )
