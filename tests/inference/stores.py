"""Stores that count their reads."""

from collections import Counter

from zarr.storage import MemoryStore, WrapperStore


class CountingStore(WrapperStore):
    """Counts the reads of each chunk of the array called `name`."""

    def __init__(self, store=None, name="sst", reads=None):
        super().__init__(MemoryStore() if store is None else store)
        self.name, self.reads = name, Counter() if reads is None else reads

    def with_read_only(self, read_only=False):
        return CountingStore(self._store.with_read_only(read_only), self.name, self.reads)

    async def get(self, key, prototype, byte_range=None):
        if key.startswith(f"{self.name}/c/"):
            self.reads[key] += 1
        return await super().get(key, prototype, byte_range)
