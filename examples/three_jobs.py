"""An index, a filled field and a cohort, all on simulated data: the picture in the README.

python three_jobs.py [PICTURE]
"""

import sys

import numpy as np
import xarray as xr
from matplotlib import pyplot
from scipy.ndimage import gaussian_filter

from ppca_dask import PPCA, plots
from ppca_dask.preprocessing import Anomalies

random = np.random.default_rng(3)


def smooth_noise(shape, widths):
    noise = gaussian_filter(random.standard_normal(shape), widths, mode="wrap")
    return noise / noise.std()


def make_ocean():
    """Thirty years of months: a seasonal cycle, an equatorial oscillation and weather."""
    time = xr.date_range("1991", periods=360, freq="MS")
    grid = {"time": time, "lat": np.arange(-40.0, 41, 2), "lon": np.arange(130.0, 281, 2)}
    weather = xr.DataArray(smooth_noise((360, 41, 76), (0.7, 2.5, 4)), grid)
    lat, lon, month = weather.lat, weather.lon, weather.time.dt.month
    tongue = np.exp(-((lat / 9) ** 2) - ((lon - 240) / 50) ** 2)
    horseshoe = np.exp(-(((abs(lat) - (lon - 135) / 2.4) / 11) ** 2) - ((lon - 185) / 45) ** 2)
    oscillation = xr.DataArray(smooth_noise(360, 4), {"time": time})
    sst = 0.3 * weather + oscillation * (1.2 * tongue - 0.5 * horseshoe)
    sst += 28 - abs(lat) / 4 - lat / 12 * np.cos(np.pi * (month - 2) / 6)
    return sst.rename("sst").assign_attrs(units="°C"), oscillation


def make_clouds():
    """Daily images of a front among changing eddies, with clouds over two fifths of them."""
    time = xr.date_range("2024-06", periods=13)
    grid = {"time": time, "lat": np.linspace(34, 38, 40), "lon": np.linspace(-20, -13, 70)}
    eddies = xr.DataArray(smooth_noise((13, 40, 70), (2.5, 3, 3)), grid)
    truth = 19 + 1.5 * np.tanh(0.8 * eddies - 0.9 * (eddies.lat - 36)) + 0.3 * eddies
    truth = (truth + 0.03 * random.standard_normal(truth.shape)).assign_attrs(units="°C")
    return truth.where(smooth_noise(truth.shape, (0, 2, 3.5)) < 0.25), truth


def make_people(n_variants=8000):
    """A panel of four populations, and admixed people who lack half of their calls."""
    ancestral = random.uniform(0.1, 0.9, n_variants)
    sources = random.beta(12 * ancestral, 12 * (1 - ancestral), (3, n_variants))
    ancestry = np.array([[1, 0, 0], [0, 1, 0], [0, 0, 1], [0.5, 0.05, 0.45]])

    def people(shares, prefix):
        names = [f"{prefix}{number}" for number in range(len(shares))]
        labels = {"samples": names, "variants": [f"rs{number}" for number in range(n_variants)]}
        return xr.DataArray(random.binomial(2, shares @ sources), labels)

    population = np.arange(160) % 4
    shares = np.array([random.dirichlet(1 + 60 * ancestry[each]) for each in population])
    names = np.array(list("ABCD"))[population]
    panel = people(shares, "panel").assign_coords(population=("samples", names))
    cohort = people(random.dirichlet([1, 1.5, 1], 9), "new")
    return panel, cohort.where(random.random(cohort.shape) < 0.5)


sst, oscillation = make_ocean()
modes = PPCA(3, weights="coslat", preprocess=[Anomalies()]).fit(sst)
index = modes.project(sst, unit_variance=True).sel(component=0)

cloudy, truth = make_clouds()
filled = PPCA("cv").fit(cloudy).impute(cloudy)

panel, cohort = make_people()
ancestries = PPCA(2, scale="binomial").fit(panel)
scores, covariance = ancestries.project(cohort, return_cov=True)

pyplot.rcParams.update({"font.size": 9, "axes.titlesize": 10})
figure = pyplot.figure(figsize=(12, 4.3), layout="constrained")
left, middle, right = figure.subfigures(1, 3, width_ratios=(1, 0.9, 1.15), wspace=0.04)
for part, title in ((left, "An index"), (middle, "A filled field"), (right, "A cohort")):
    part.suptitle(title, size=13, weight="bold")
figure.supxlabel("All data are simulated", x=0.995, ha="right", size=9, color="0.4")

top, bottom = left.subplots(2, height_ratios=(1.4, 1))
plots.component_maps(modes, 1, ax=top)
for side, color in ((index.clip(min=0), "#c6413d"), (index.clip(max=0), "#3a7fb8")):
    bottom.fill_between(index.time.dt.decimal_year, side, color=color, linewidth=0)
bottom.set(title="Its scores, at unit variance", xlim=(1991, 2021))

axes = middle.subplots(2)
for ax, images, title in zip(axes, (cloudy, filled), ("As seen", "Filled"), strict=True):
    image = ax.imshow(images[6], "magma", origin="lower", aspect="auto", vmin=16.3, vmax=21.5)
    ax.set(title=title, facecolor="0.9", xticks=[], yticks=[])
middle.colorbar(image, ax=axes, label="°C", aspect=35)

ax = right.subplots(subplot_kw={"title": "New people on a panel's axes"})
reference = ancestries.project(panel)
plots.score_scatter(scores, "population", ax=ax, reference=reference, covariance=covariance)

path = sys.argv[1] if len(sys.argv) > 1 else "three_jobs.png"
figure.savefig(path, dpi=110)
print(f"Drew {path}")
