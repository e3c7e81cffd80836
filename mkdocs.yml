site_name: ppca-dask
theme:
  name: readthedocs
  highlightjs: false
validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn
nav:
  - Home: index.md
  - The model: model.md
  - Solvers and memory: solvers.md
  - Missing data: missing-data.md
  - Fitting with gaps: em.md
  - Filling fields: filling.md
  - Preprocessing: preprocessing.md
  - Climate: climate.md
  - Significance: significance.md
  - NetCDF files: netcdf.md
  - Zarr stores: stores.md
  - Writing: writing.md
  - Tables: tables.md
  - Genomics: genomics.md
  - Projecting new samples: projection.md
  - Single cells: single-cell.md
  - Plots: plots.md
  - Clusters: clusters.md
  - Sizing: sizing.md
  - Deployment: deployment.md
  - Command line: command-line.md
  - API: api.md
  - Saved models: saved-models.md
  - Moving from other tools: migrating.md
  - Limits and safety: limits.md
  - Benchmarks: benchmarks.md
  - Architecture: architecture.md
