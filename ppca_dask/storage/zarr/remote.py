"""A Zarr store at a URL, on a server that may take a query and may not say what is absent."""

from typing import Any
from urllib.parse import quote

from zarr.abc.buffer import Buffer
from zarr.storage import FsspecStore, StorePath

from ppca_dask.storage.locations import StorageOptions, fsspec_options, is_url, is_web, local_path

METADATA_KEYS = {"zarr.json", ".zarray", ".zgroup", ".zattrs", ".zmetadata"}


class RemoteStore(FsspecStore):
    """Read-only. A server that hides its listings answers "forbidden" for keys that it lacks.

    Metadata is found by trying keys, so there a refusal counts as absence. For a chunk, it does
    only if the user says so: one that is really forbidden must not be read as fill values.
    """

    query = ""
    forbidden_is_absent = False
    refusals: dict[str, str]
    """The server's answers that were taken for absent metadata, by folder."""

    @classmethod
    def at(cls, url: str, storage_options: StorageOptions) -> "RemoteStore":
        options = fsspec_options(storage_options)
        if url.startswith("reference:"):
            # fsspec wants the referenced files to be reached as the references are.
            options["remote_options"] = {
                **(options.get("remote_options") or {}),
                "asynchronous": True,
            }
            if isinstance(file := options.get("fo"), str) and not is_url(file):
                options["fo"] = file if "target_protocol" in options else str(local_path(file))
        store: Any = cls.from_url(url, options, read_only=True)
        if is_web(store.path):
            store.path, mark, query = store.path.partition("?")
            # zarr strips a slash from the end of whatever it asks for.
            store.query = mark + query.replace("/", "%2F")
        store.path, store.refusals = store.path.rstrip("/"), {}
        store.forbidden_is_absent = (storage_options or {}).get("forbidden_is_absent", False)
        return store

    async def get(self, key: str, prototype: Any, byte_range: Any = None) -> Buffer | None:
        address = quote(key) + self.query if is_web(self.path) else key
        try:
            return await super().get(address, prototype, byte_range)
        except Exception as error:
            folder, _, name = f"{self.path}/{key}".rpartition("/")
            if not is_refusal(error) or not (name in METADATA_KEYS or self.forbidden_is_absent):
                raise
            if name in METADATA_KEYS:
                self.refusals[folder] = str(error)
            return None


def refusal_at(location: StorePath) -> str | None:
    """What the server said, if it refused metadata that was looked for at this place."""
    store, path = location.store, location.path
    if not isinstance(store, RemoteStore):
        return None
    return store.refusals.get(f"{store.path}/{path}" if path else store.path)


def is_refusal(error: BaseException) -> bool:
    return isinstance(error, PermissionError) or getattr(error, "status", None) == 403
