"""Choose the number of components for data with gaps, by how well hidden entries are predicted.

    python choose_components.py

The training likelihood only rises with more components. The error on entries that the fit never
saw falls until the components run out of signal, and "cv" stops there.
"""

import numpy as np

from ppca_dask import PPCA

random = np.random.default_rng(0)

# Four true components, and 30% of the entries missing.
truth = random.standard_normal((400, 4)) @ random.standard_normal((4, 30))
truth += random.standard_normal(truth.shape)
gaps = random.random(truth.shape) < 0.3
data = np.where(gaps, np.nan, truth)

model = PPCA("cv").fit(data)
best = model.n_components_
print(model.summary())

# The summary's figures come from the data alone. Here the truth can confirm them.
error = np.sqrt(np.mean((model.impute(data) - truth)[gaps] ** 2))
low, high = model.impute_interval(data)
covered = ((low <= truth) & (truth <= high))[gaps].mean()
print(f"In the real gaps: RMSE {error:.3f}, and 95% intervals cover {covered:.1%}")
