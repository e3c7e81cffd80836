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
  - Guides:
      - Climate: climate.md
      - Missing data: missing-data.md
      - Filling fields: filling.md
      - Genomics: genomics.md
      - Projecting new samples: projection.md
      - Single cells: single-cell.md
      - Tables: tables.md
      - Moving from other tools: migrating.md
  - Reference:
      - Command line: command-line.md
      - API: api.md
      - The model: model.md
      - Preprocessing: preprocessing.md
      - Significance: significance.md
      - Plots: plots.md
      - Limits: limits.md
  - Files:
      - NetCDF and GRIB: netcdf.md
      - Zarr stores: stores.md
      - Writing: writing.md
      - Saved models: saved-models.md
  - Large data:
      - Solvers and memory: solvers.md
      - Clusters: clusters.md
      - Deployment: deployment.md
      - Sizing: sizing.md
      - Benchmarks: benchmarks.md
  - Internals:
      - Fitting with gaps: em.md
      - Architecture: architecture.md
