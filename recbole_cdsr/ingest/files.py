"""Opening a user's file, whatever its compression."""

import bz2
import gzip
import io
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO, Any

import pyarrow as pa
from python_calamine import CalamineError

from recbole_cdsr.errors import CDSRError, option

MAX_LINE_LENGTH = 4_000_000
WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
COMPRESSED = (".gz", ".gzip", ".bz2", ".xz", ".zst", ".zip")
_BROKEN = (OSError, EOFError, zlib.error, lzma.LZMAError, zipfile.BadZipFile, pa.ArrowException, CalamineError)


def _unzip(file: IO[bytes]) -> IO[bytes]:
    archive = zipfile.ZipFile(file)
    members = [name for name in archive.namelist() if not name.endswith("/") and not name.startswith("__MACOSX")]
    if len(members) != 1:
        raise OSError(f"it holds {len(members)} files. Unpack it, and name the folder or each log")
    try:
        return archive.open(members[0])
    except RuntimeError as error:  # such as Deflate64, or a password
        raise OSError(f"{error}. Unpack it first") from None


# By a file's first bytes, since exports often have no ending. Arrow's own streams know neither xz nor zip.
_UNPACKERS: dict[bytes, Callable[[Any], Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d1AY" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
    b"PK\x03\x04": _unzip,
    b"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
}


@contextmanager
def opened(path: Path, encoding: str) -> Iterator[tuple[io.BufferedReader, str]]:
    """The file's content, and the ending of its name without that of a compression. Faults in the block name it."""
    suffix = path.suffix.lower()
    if suffix in COMPRESSED:
        suffix = Path(path.stem).suffix.lower()
    try:
        with ExitStack() as stack:
            file = stack.enter_context(path.open("rb"))
            for magic, unpack in _UNPACKERS.items():
                if file.peek().startswith(magic) and path.suffix.lower() not in WORKBOOKS:
                    file = stack.enter_context(io.BufferedReader(unpack(file)))
                    break
            yield file, suffix
    except _BROKEN as error:
        raise CDSRError(f"Cannot read {path}: {getattr(error, 'strerror', None) or error}.") from None
    except UnicodeError:
        raise CDSRError(
            f"{path} is not {encoding.removesuffix('-sig')} text, Parquet or a workbook. "
            f"Save it as one of these, or give its encoding, as in {option('encoding', 'cp1252')} or utf-16."
        ) from None


def blocks_of_lines(text: IO[str], path: Path) -> Iterator[io.StringIO]:
    """Iterating over `text` itself would hold a line of any length in memory."""
    block = text.read(2**16)
    if "\0" in block[:2] or block[257:262] == "ustar":  # UTF-16 and tar archives can pass for UTF-8
        raise UnicodeError
    while block:
        rest = text.readline(MAX_LINE_LENGTH)
        if len(rest) == MAX_LINE_LENGTH:
            raise CDSRError(f"{path} has a line of more than {MAX_LINE_LENGTH:,} characters. Put one event on a line.")
        yield io.StringIO(block + rest, newline="")
        block = text.read(2**16)
