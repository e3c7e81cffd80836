"""Every use of a name that xarray does not promise to keep."""

import copy
from collections.abc import Callable
from typing import Any

from xarray.backends.netCDF4_ import NETCDF4_PYTHON_LOCK

NETCDF_LOCK = NETCDF4_PYTHON_LOCK
"""What xarray holds while it is in the NetCDF library, which is not safe for threads."""


def is_loaded(variable: Any) -> bool:
    """Whether a variable's values are in memory, and not still in their file."""
    return variable._in_memory


def with_stored_array(wrapper: Any, change: Callable[[Any], Any]) -> Any:
    """A copy of a chain of xarray's lazy wrappers, with `change` applied to what it ends in."""
    if not type(wrapper).__module__.startswith("xarray."):
        return wrapper
    wrapper = copy.copy(wrapper)
    if hasattr(wrapper, "_array"):
        wrapper._array = change(wrapper._array)
    elif hasattr(wrapper, "array"):
        wrapper.array = with_stored_array(wrapper.array, change)
    return wrapper
