"""Decode one stored Zarr chunk in the calling thread, straight into its destination."""

import struct
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from math import prod
from typing import Any

import numcodecs
import numpy as np
import zarr
from numcodecs.abc import Codec
from numcodecs.compat import ensure_contiguous_ndarray
from zarr.abc.codec import BytesBytesCodec
from zarr.buffer import cpu
from zarr.codecs import ShardingCodec
from zarr.storage import MemoryStore, StorePath

from ppca_dask.storage.zarr.internals import one_chunk

# Format 3 codecs from bytes to bytes. Their streams describe themselves, so need no settings.
_BYTE_CODECS = {"zstd", "blosc", "gzip", "crc32c"}
_ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"


@dataclass(frozen=True)
class ChunkFormat:
    """How the chunks of an array are encoded."""

    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    """With the stored byte order; object for text of variable length."""
    axes: tuple[int, ...]
    """The order in which the axes are stored."""
    codecs: tuple[Codec, ...]
    """In the order of decoding."""

    def decode(self, raw: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        """Return the chunk: `out` itself, if it is given and the chunk can be decoded in place."""
        stored_shape = tuple(self.shape[axis] for axis in self.axes)
        if self.dtype.hasobject:
            stored = np.asarray(_decode_all(self.codecs, raw)).reshape(stored_shape)
            return stored.transpose(np.argsort(self.axes))
        if out is None or not self._is_laid_out_like(out):
            stored = np.empty(stored_shape, self.dtype)
            out = stored.transpose(np.argsort(self.axes))
        else:
            stored = out
        _decode_into(self.codecs, raw, stored.reshape(-1).view(np.uint8))
        return out

    def _is_laid_out_like(self, out: np.ndarray) -> bool:
        same = out.shape == self.shape and out.dtype == self.dtype
        return same and out.flags.c_contiguous and self.axes == tuple(range(out.ndim))


@dataclass(frozen=True)
class ForeignFormat:
    """Chunks that only zarr can decode."""

    shape: tuple[int, ...]
    metadata: Any
    """That of an array of one such chunk."""

    def decode(self, raw: np.ndarray, out: np.ndarray | None = None) -> np.ndarray:
        if not raw.size:
            raise ValueError("it is empty")
        key = self.metadata.encode_chunk_key((0,) * len(self.shape))
        store = MemoryStore({key: cpu.Buffer.from_array_like(raw)})
        return np.asarray(zarr.Array(zarr.AsyncArray(self.metadata, StorePath(store)))[...])


@dataclass(frozen=True)
class ShardFormat:
    """How chunks are packed into shards."""

    shape: tuple[int, ...]
    index: ChunkFormat
    """The table of each chunk's offset and length."""
    index_bytes: int
    index_at_end: bool


def refuse_pickle(array: zarr.Array, what: str) -> None:
    """Raise ValueError if decoding the array would run code from the store."""
    metadata = array.metadata.to_dict()
    codecs = [metadata.get(field) for field in ("codecs", "filters", "compressor")]
    if any("pickle" in name.lower() for name in _codec_names(codecs)):
        raise ValueError(
            f"{what} is encoded with pickle, which can run any code when it is read. "
            "Rewrite it with an ordinary codec, such as zstd."
        )


def formats_of(
    array: zarr.Array, shape: tuple[int, ...]
) -> tuple[ChunkFormat | ForeignFormat, ShardFormat | None]:
    """Describe the chunks, and the shards if any, of an array stored in pieces of this shape."""
    metadata: Any = array.metadata
    dtype = np.dtype(object) if array.dtype.kind == "T" else array.dtype
    if metadata.zarr_format == 2:
        axes = tuple(range(array.ndim))[:: -1 if metadata.order == "F" else 1]
        codecs = (metadata.compressor, *reversed(metadata.filters or ()))
        return ChunkFormat(shape, dtype, axes, tuple(filter(None, codecs))), None

    codecs = metadata.codecs
    if shard := _shard_format(codecs, shape):
        shape, codecs = codecs[0].chunk_shape, codecs[0].codecs
    chunk = _chunk_format(codecs, shape, dtype)
    return chunk or ForeignFormat(shape, one_chunk(metadata, shape, codecs)), shard


def _shard_format(codecs: Sequence[Any], shape: tuple[int, ...]) -> ShardFormat | None:
    if len(codecs) != 1 or not isinstance(sharding := codecs[0], ShardingCodec):
        return None
    counts = [outer // inner for outer, inner in zip(shape, sharding.chunk_shape, strict=True)]
    index = _chunk_format(sharding.index_codecs, (*counts, 2), np.dtype(np.uint64))
    if index is None:
        return None
    # An index has a fixed size, so its only codecs are checksums of four bytes.
    index_bytes = 8 * prod(index.shape) + 4 * len(index.codecs)
    settings: Any = sharding.to_dict()["configuration"]
    return ShardFormat(shape, index, index_bytes, settings["index_location"] == "end")


def _chunk_format(
    stored: Sequence[Any], shape: tuple[int, ...], dtype: np.dtype[Any]
) -> ChunkFormat | None:
    axes = tuple(range(len(shape)))
    codecs: list[Codec] = []
    for codec in stored:
        spec = codec.to_dict()
        name, settings = spec["name"], spec.get("configuration", {})
        if name == "transpose":
            axes = tuple(axes[axis] for axis in settings["order"])
        elif name == "bytes":
            dtype = dtype.newbyteorder(">" if settings.get("endian") == "big" else "<")
        elif name in _BYTE_CODECS or name == "vlen-utf8":
            codecs.insert(0, numcodecs.get_codec({"id": name}))
        elif name.startswith("numcodecs.") and isinstance(codec, BytesBytesCodec):
            codecs.insert(0, numcodecs.get_codec({"id": name.partition(".")[2], **settings}))
        else:
            return None
    return ChunkFormat(shape, dtype, axes, tuple(codecs))


def _codec_names(spec: Any) -> Iterator[str]:
    if isinstance(spec, Codec):
        yield str(spec.codec_id)
    elif isinstance(spec, str):
        yield spec
    elif isinstance(spec, dict | list | tuple):
        for part in spec.values() if isinstance(spec, dict) else spec:
            yield from _codec_names(part)


def _decode_all(codecs: Sequence[Codec], data: Any) -> Any:
    for codec in codecs:
        _declared_size(codec, data)
        data = codec.decode(data)
    return data


def _decode_into(codecs: Sequence[Codec], raw: np.ndarray, out: np.ndarray) -> None:
    data = _decode_all(codecs[:-1], raw)
    if codecs:
        # numcodecs leaves the rest of a buffer untouched when a chunk is too short, so it is
        # only given one when the chunk's header promises to fill it.
        size = _declared_size(codecs[-1], data)
        if size == out.nbytes:
            codecs[-1].decode(data, out)
            return
        if size is not None and size > out.nbytes:
            raise ValueError(f"it holds {size:,} bytes, not {out.nbytes:,}")
        data = codecs[-1].decode(data)
    values = ensure_contiguous_ndarray(data).view(np.uint8)
    if values.nbytes != out.nbytes:
        raise ValueError(f"it holds {values.nbytes:,} bytes, not {out.nbytes:,}")
    out[:] = values


def _declared_size(codec: Codec, data: Any) -> int | None:
    """The decoded size that a compressed stream's header states, if it does."""
    if codec.codec_id not in ("blosc", "zstd"):
        return None
    stream = ensure_contiguous_ndarray(data).view(np.uint8)
    header = stream[:18].tobytes()
    if codec.codec_id == "zstd":
        return _zstd_size(header)
    size, _, length = struct.unpack_from("<3I", header.ljust(16), 4)
    # Blosc trusts its header, and would read past the end of a truncated stream.
    if length > stream.nbytes:
        raise ValueError(f"it ends after {stream.nbytes:,} of {length:,} bytes")
    return size


def _zstd_size(header: bytes) -> int | None:
    """Read Frame_Content_Size, as RFC 8878 lays it out."""
    if len(header) < 5 or not header.startswith(_ZSTD_MAGIC):
        return None
    descriptor = header[4]
    single_segment = descriptor >> 5 & 1
    width = (single_segment, 2, 4, 8)[descriptor >> 6]
    if not width:
        return None
    start = 6 - single_segment + (0, 1, 2, 4)[descriptor & 3]
    return int.from_bytes(header[start : start + width], "little") + (256 if width == 2 else 0)
