"""Speed and memory measurements. They need Linux, for ``/proc`` and for pinning to cores.

========================================  ===================================================
``python -m benchmarks``                  Fits, beside the peers and the floor
``python -m benchmarks.memory``           Peak memory under ``memory_limit``
``python -m benchmarks.cluster``          Scaling with workers, bytes and chunks
``python -m benchmarks.methods``          Every other method and interface
``python -m benchmarks.sizing``           The planner's model: checked, and projected
========================================  ===================================================
"""
