"""What a fitted model says about data."""
