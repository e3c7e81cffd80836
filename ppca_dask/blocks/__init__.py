"""Products of one dense or sparse block."""
