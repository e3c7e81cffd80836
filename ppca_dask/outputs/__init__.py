"""The saved model, stores and tables."""
