"""What is due to chance: regression on scores, and the bootstrap."""
