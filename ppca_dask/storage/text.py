"""Text files, as Unix, Windows and spreadsheets save them."""

import zlib
from typing import Any

from ppca_dask.storage.locations import Location, suffix_of

_CODECS = {".gz": "gzip", ".zst": "zstd"}
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
# No sample is judged as prose, which IDs and numbers are not: UTF-8 could then lose to cp1252.
_FIRST_THAT_FITS: dict[str, Any] = {"steps": 1, "chunk_size": 0, "preemptive_behaviour": False}


def read_text(file: Location) -> str:
    """The whole file, unpacked if its name says so, with "\\n" at the end of each line."""
    from charset_normalizer import from_bytes

    found = from_bytes(_content(file), cp_isolation=_ENCODINGS, **_FIRST_THAT_FITS).best()
    if found is None or "\0" in (text := str(found)):
        raise ValueError(f"{file.name} is not text in a known encoding. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _content(file: Location) -> bytes:
    stored = file.fs.cat_file(file.path)
    if not (codec := _CODECS.get(suffix_of(file.name))):
        return stored
    from numcodecs import get_codec

    try:
        return bytes(get_codec({"id": codec}).decode(stored))
    except (EOFError, OSError, RuntimeError, zlib.error) as error:
        raise ValueError(f"Cannot unpack {file.name}: {error}. It may be cut short.") from None
