"""Layouts, dimensions, weights, and matching new data by label."""
