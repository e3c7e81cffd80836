"""Pure functions and small frozen types."""
