"""EM, for gaps and for factor analysis."""
