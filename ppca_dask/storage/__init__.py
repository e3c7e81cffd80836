"""Bytes and chunks: readers, locations, atomic writes and limits."""
