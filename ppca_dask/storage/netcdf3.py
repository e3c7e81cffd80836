"""The length that a NetCDF-3 file must have, from its header.

The NetCDF library reads zeros beyond the end of such a file, and says nothing.
"""

from math import prod
from typing import BinaryIO

MAGIC = (b"CDF\x01", b"CDF\x02", b"CDF\x05")
"""How the classic, 64-bit offset and 64-bit data formats begin."""

_ITEMSIZES = dict(enumerate((1, 1, 2, 4, 4, 8, 1, 2, 4, 8, 8), start=1))


def required_length(stream: BinaryIO, magic: bytes) -> int:
    """Where the last value ends. The stream stands after `magic`.

    A header that is cut short raises EOFError, and one that is damaged may raise LookupError.
    """
    version = magic[3]

    def number(size: int = 8 if version == 5 else 4) -> int:
        if len(data := stream.read(size)) < size:
            raise EOFError("its header is truncated")
        return int.from_bytes(data)

    def skip(itemsize: int = 1) -> None:
        stream.seek(_padded(number() * itemsize), 1)

    def entries() -> range:
        number(4)
        return range(number())

    def skip_attributes() -> None:
        for _ in entries():
            skip()
            skip(_ITEMSIZES[number(4)])

    records, lengths = number(), []
    for _ in entries():
        skip()
        lengths.append(number())
    skip_attributes()
    ends, slabs = [], []
    for _ in entries():
        skip()
        shape = [lengths[number()] for _ in range(number())]
        skip_attributes()
        # The record dimension has length 0. The size that follows overflows for large variables.
        size = _ITEMSIZES[number(4)] * prod(filter(None, shape))
        number()
        end = number(4 if version == 1 else 8) + size
        if all(shape):
            ends.append(end)
        elif records:
            slabs.append((end, size))
    # A record holds one slab of each record variable, padded unless there is only one.
    stride = sum(_padded(size) if len(slabs) > 1 else size for _, size in slabs)
    return max([0, *ends, *(end + (records - 1) * stride for end, _ in slabs)])


def _padded(size: int) -> int:
    return size + -size % 4
