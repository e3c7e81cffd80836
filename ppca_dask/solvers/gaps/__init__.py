"""Fits with gaps: a gap model, and the closed form of the covariance that it expects."""

from ppca_dask.solvers.gaps.fitter import Choice, GapFitter, Rehearsal

__all__ = ["Choice", "GapFitter", "Rehearsal"]
