"""Each way of getting from a path to a fitted model.

Every function runs in a fresh process, and returns its time and peak memory, with its answer
in our terms: eigenvalues with divisor n.
"""

import numpy as np

from .harness import COMPONENTS, best_time, clock


def _biased(eigenvalues, n):
    return np.asarray(eigenvalues, np.float64) * (n - 1) / n


def describe(model):
    report = model.report_
    return {
        "eigenvalues": np.asarray(model.explained_variance_),
        "solver": report.solver,
        "passes": report.passes,
        "iterations": model.n_iter_,
        "converged": bool(report.converged),
    }


def ours(path, settings, q=COMPONENTS):
    from ppca_dask import PPCA, open_data

    with clock() as result:
        model = PPCA(q, **settings).fit(open_data(path))
    return result | describe(model)


def scikit_learn(path, q):
    import zarr
    from sklearn.decomposition import PCA

    with clock() as result:
        model = PCA(q, random_state=0).fit(zarr.open_array(path, mode="r")[:])
    return result | {"eigenvalues": _biased(model.explained_variance_, model.n_samples_)}


def dask_ml(path, q):
    import dask.array as da
    from dask_ml.decomposition import PCA

    with clock() as result:
        model = PCA(q, random_state=0).fit(da.from_zarr(path))
    return result | {"eigenvalues": _biased(model.explained_variance_, model.n_samples_)}


def _xeofs(path, q, chunks):
    import xarray as xr
    from xeofs.single import EOF

    with clock() as result:
        field = xr.open_zarr(path, chunks=chunks, consolidated=False).sst
        field = field.load() if chunks is None else field
        model = EOF(q, use_coslat=True, random_state=0).fit(field, "time")
        values = model.explained_variance().values
    return result | {"eigenvalues": _biased(values, len(field))}


def xeofs_in_memory(path, q):
    return _xeofs(path, q, chunks=None)


def xeofs_on_dask(path, q):
    return _xeofs(path, q, chunks={})


def eofs(path, q):
    import xarray as xr
    from eofs.standard import Eof

    with clock() as result:
        field = xr.open_zarr(path, chunks=None, consolidated=False).sst
        weights = np.sqrt(np.cos(np.radians(field.lat.values))).astype(field.dtype)
        values = Eof(field.values, weights[:, None]).eigenvalues(q)
    return result | {"eigenvalues": _biased(values, len(field))}


def _log_likelihood(x, mean, loadings, noise):
    from .reference import Gappy

    return Gappy(x).log_likelihood(np.ravel(mean), loadings, noise)


def ours_with_gaps(path):
    from ppca_dask import PPCA

    x = np.load(path)
    with clock() as result:
        model = PPCA(COMPONENTS, prior=None).fit(x)
    reached = _log_likelihood(x, model.mean_, model.loadings_.T, model.noise_variance_)
    trace = {"log_likelihood": reached, "objective": np.asarray(model.report_.objective)}
    return result | describe(model) | trace


def ppca_rs(path, target, cap):
    """Iterate until the log-likelihood is `target`, or for `cap` seconds. Checking is free."""
    from ppca_rs import Dataset, PPCAModel

    x = np.load(path)
    with clock() as result:
        data = Dataset(x.astype(np.float64))
        model = PPCAModel.init(COMPONENTS, data)
    iterations = 0
    while (short := model.llk(data) < target) and result["seconds"] < cap:
        with clock() as step:
            for _ in range(5):
                model = model.iterate(data)
        result = step | {"seconds": result["seconds"] + step["seconds"]}
        iterations += 5
    # What it calls the isotropic noise is a standard deviation.
    reached = _log_likelihood(x, model.mean, model.transform, model.isotropic_noise**2)
    return result | {"log_likelihood": reached, "iterations": iterations, "unfinished": short}


def _warm(fit, cases):
    results = []
    for path, dtype in cases:
        x = np.load(path).astype(dtype)
        seconds, values = best_time(lambda x=x: fit(x), runs=20, budget=1.0)
        results.append({"seconds": seconds, "eigenvalues": values})
    return {"results": results}


def ours_warm(cases):
    from ppca_dask import PPCA

    return _warm(lambda x: PPCA(COMPONENTS).fit(x).explained_variance_, cases)


def scikit_learn_warm(cases):
    from sklearn.decomposition import PCA

    def fit(x):
        return _biased(PCA(COMPONENTS, random_state=0).fit(x).explained_variance_, len(x))

    return _warm(fit, cases)
