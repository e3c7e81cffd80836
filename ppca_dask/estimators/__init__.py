"""The scikit-learn estimators: parameters, and the order of steps."""
