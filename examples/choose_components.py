"""Choose the number of components for data with gaps, by how well hidden entries are predicted.

    python choose_components.py

The training likelihood only rises with more components. The error on entries that the fit never
saw falls until the components run out of signal.
"""

import numpy as np

from ppca_dask import PPCA

random = np.random.default_rng(0)

# Four true components, and 30% of the entries missing.
data = random.standard_normal((400, 4)) @ random.standard_normal((4, 30))
data += random.standard_normal(data.shape)
data[random.random(data.shape) < 0.3] = np.nan

# Hide a tenth of what is left. Where real gaps come in patches, as clouds do, hide patches:
# scattered entries are easier to predict, and would favour too many components.
hidden = ~np.isnan(data) & (random.random(data.shape) < 0.1)
training = np.where(hidden, np.nan, data)

print("components  held-out RMSE  inside the 95% interval")
errors = {}
for q in range(1, 8):
    filled, std = PPCA(q).fit(training).impute(training, return_std=True)
    misses = (filled - data)[hidden]
    errors[q] = np.sqrt(np.mean(misses**2))
    print(f"{q:10}  {errors[q]:13.3f}  {np.mean(abs(misses) < 1.96 * std[hidden]):23.1%}")

# The prior tames spare components, so the curve is flat beyond the best: take the smallest model
# that is as good as any, to within 1%.
best = min(q for q, error in errors.items() if error <= 1.01 * min(errors.values()))
print(f"Chosen: {best} components")
