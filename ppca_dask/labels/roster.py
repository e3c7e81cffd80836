"""Tell the samples that a model was fitted on from new ones, without keeping their IDs."""

import hashlib
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from ppca_dask.labels.plain import plain_labels


@dataclass(frozen=True)
class People:
    """Each sample's ID, and its family's or ""."""

    ids: np.ndarray
    families: np.ndarray

    @classmethod
    def of(cls, x: Any, dims: tuple[Any, ...]) -> "People | None":
        """From a DataArray or a pandas DataFrame whose samples have labels."""
        if len(dims) != 1 or not isinstance(x, xr.DataArray | pd.DataFrame):
            return None
        if isinstance(x, pd.DataFrame):
            x = xr.DataArray(np.empty(x.shape[dims[0]]), [x.axes[dims[0]].to_flat_index()])
            dims = x.dims
        labels = {name: c for name, c in x.coords.items() if c.dims in (dims, ())}
        given = labels.get("sample_id", labels.get(dims[0]))
        if given is None:
            return None
        ids, families = np.broadcast_arrays(_text(given), _text(labels.get("family_id", "")))
        # PLINK writes 0, or the ID again, for a person whose family is not known.
        return cls(ids, np.where((families == "0") | (families == ids), "", families))

    def __getitem__(self, which: np.ndarray) -> "People":
        return People(self.ids[which], self.families[which])


@dataclass(frozen=True)
class Roster:
    """Salted digests of each ID, and of each family and ID, sorted so as to hide their order."""

    salt: str
    digests: np.ndarray

    @classmethod
    def of(cls, people: People, earlier: "Roster | None" = None) -> "Roster":
        if earlier is None:
            # It differs from cohort to cohort, and yet a fit is repeatable.
            salt = hashlib.sha256("\n".join(sorted(people.ids)).encode()).hexdigest()[:32]
            earlier = cls(salt, np.empty(0, np.int64))
        names = np.concatenate([people.ids, people.families + "\t" + people.ids])
        return cls(earlier.salt, np.union1d(earlier.digests, earlier._hashed(names)))

    def knows(self, people: People) -> np.ndarray:
        """The IDs must agree, and so must the families where both sides give one."""
        ids, families = people.ids, people.families
        in_full = self._hashed(np.where(families == "", ids, families + "\t" + ids))
        return np.isin(in_full, self.digests) | np.isin(self._hashed("\t" + ids), self.digests)

    def _hashed(self, texts: Iterable[str]) -> np.ndarray:
        """In 53 bits, which a program that reads numbers as doubles still keeps."""
        salt = bytes.fromhex(self.salt)
        digests = (hashlib.blake2b(t.encode(), digest_size=8, salt=salt).digest() for t in texts)
        return np.frombuffer(b"".join(digests), "<i8") >> 11


def _text(labels: Any) -> np.ndarray:
    return np.array([str(label) for label in plain_labels(np.atleast_1d(labels))], object)
