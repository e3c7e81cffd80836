"""Speed and memory measurements. They need Linux, for ``/proc`` and for pinning to cores.

========================================  ===================================================
``python -m benchmarks.headline``         The README's table, from the benchmarks below
``python -m benchmarks``                  Fits, beside the peers and the floor
``python -m benchmarks.memory``           Peak memory under ``memory_limit``
``python -m benchmarks.anomalies``        A cycle and a trend, beside xarray and xeofs
``python -m benchmarks.files``            Many NetCDF files, and the command line's start
``python -m benchmarks.bootstrap``        The bootstrap, beside xeofs's
``python -m benchmarks.formats``          Every format, read and written, beside its floor
``python -m benchmarks.gaps``             Fits with gaps, and the choice of rank
``python -m benchmarks.filling``          Filled fields, beside DINEOF
``python -m benchmarks.genotypes``        Whole processes, beside PCAone and PLINK
``python -m benchmarks.cells``            Raw counts, beside scanpy
``python -m benchmarks.cluster``          Scaling with workers, bytes and chunks
``python -m benchmarks.methods``          Every other method and interface
``python -m benchmarks.sizing``           The planner's model: checked, and projected
========================================  ===================================================
"""
