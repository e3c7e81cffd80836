"""Text files, as Unix, Windows and spreadsheets save them."""

from ppca_dask.storage.locations import Location

_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


def read_text(file: Location) -> str:
    """The whole file, unpacked if its name says so, with "\\n" at the end of each line."""
    from charset_normalizer import from_bytes

    with file.fs.open(file.path, compression="infer") as stream:
        # Identifiers and numbers do not read like prose, so no text is too untidy to be taken.
        found = from_bytes(
            stream.read(), cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False
        ).best()
    if found is None or "\0" in (text := str(found)):
        raise ValueError(f"{file.name} is not text in a known encoding. Save it as UTF-8.")
    return text.replace("\r\n", "\n").replace("\r", "\n")
