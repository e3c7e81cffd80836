"""The leading eigenpairs of the covariance: one module for each solver."""
