"""Open stores and files: one module for each format."""
