"""Small files that follow the CF conventions, on the kinds of grid that archives use."""

import netCDF4
import numpy as np

STEPS = 36
MAPPING = {
    "grid_mapping_name": "rotated_latitude_longitude",
    "grid_north_pole_latitude": 39.25,
    "grid_north_pole_longitude": -162.0,
}
NORTH = {"standard_name": "latitude", "units": "degrees_north"}
EAST = {"standard_name": "longitude", "units": "degrees_east"}


def write(path, grid, version="CF-1.8", steps=range(STEPS), calendar="noleap"):
    """`tas`, with gaps, on a "regular" or "rotated" grid or at "stations"."""
    with netCDF4.Dataset(path, "w") as root:
        root.setncatts({"Conventions": version, "title": "Made up", "history": "made"})

        def add(name, dims, values, dtype="f8", fill=None, **attrs):
            for dim, size in zip(dims, np.shape(values), strict=True):
                if dim not in root.dimensions:
                    root.createDimension(dim, None if dim == "time" else size)
            variable = root.createVariable(name, dtype, dims, fill_value=fill)
            variable[...] = values
            variable.setncatts(attrs)

        days = 30.5 * np.array(steps)
        about = {"units": "days since 2000-01-01", "calendar": calendar, "standard_name": "time"}
        add("time", ["time"], days + 15, bounds="time_bnds", axis="T", **about)
        add("time_bnds", ["time", "bnds"], days[:, None] + [0, 30.5])
        add("height", [], 2.0, standard_name="height", units="m", positive="up", axis="Z")
        dims, attrs = {"regular": _regular, "rotated": _rotated, "stations": _stations}[grid](add)
        shape = [root.dimensions[dim].size for dim in dims]
        random = np.random.default_rng(0)
        values = random.normal(size=(STEPS, 2)) @ random.normal(size=(2, np.prod(shape)))
        values += 280 + 0.1 * random.normal(size=values.shape)
        values = np.ma.masked_array(values, random.random(values.shape) < 0.03)
        attrs |= {"standard_name": "air_temperature", "units": "K", "cell_methods": "time: mean"}
        add("tas", ["time", *dims], values[steps].reshape(-1, *shape), "f4", 1e20, **attrs)
    return path


def _regular(add):
    lat, lon = np.arange(-30.0, 40, 20), np.arange(0.0, 360, 60)
    add("lat", ["lat"], lat, bounds="lat_bnds", axis="Y", **NORTH)
    add("lat_bnds", ["lat", "bnds"], lat[:, None] + [-10, 10])
    add("lon", ["lon"], lon, bounds="lon_bnds", axis="X", **EAST)
    add("lon_bnds", ["lon", "bnds"], lon[:, None] + [-30, 30])
    area = np.cos(np.radians(lat))[:, None] * np.full(6, 1e13)
    add("area", ["lat", "lon"], area, "f4", standard_name="cell_area", units="m2")
    return ["lat", "lon"], {"cell_measures": "area: area", "coordinates": "height"}


def _rotated(add):
    y, x = np.arange(4.0), np.arange(5.0)
    add("rlat", ["rlat"], y, standard_name="grid_latitude", units="degrees", axis="Y")
    add("rlon", ["rlon"], x, standard_name="grid_longitude", units="degrees", axis="X")
    # Neither latitude nor longitude tells the cells apart by itself.
    lat, lon = 50 + y[:, None] + 0.5 * x, 10 + x - 0.5 * y[:, None]
    for name, values, corners, attrs in (
        ("lat", lat, [-0.75, -0.25, 0.75, 0.25], NORTH),
        ("lon", lon, [-0.25, 0.75, 0.25, -0.75], EAST),
    ):
        add(name, ["rlat", "rlon"], values, bounds=f"{name}_bnds", **attrs)
        spread = 1 + 0.01 * x[:, None]
        add(f"{name}_bnds", ["rlat", "rlon", "nv"], values[..., None] + spread * corners)
    add("rotated_pole", [], b" ", "S1", **MAPPING)
    return ["rlat", "rlon"], {"grid_mapping": "rotated_pole", "coordinates": "lat lon height"}


def _stations(add):
    names = np.array([f"site {letter}".encode() for letter in "ABCDEÅG"], "S8")
    add("lat", ["station"], np.linspace(50, 56, 7), **NORTH)
    add("lon", ["station"], np.linspace(3, -3, 7), **EAST)
    add("name", ["station", "strlen"], names[:, None].view("S1"), "S1", long_name="station name")
    return ["station"], {"coordinates": "lat lon name height"}
