"""What a user passes to an estimator, as a matrix and its labels."""
