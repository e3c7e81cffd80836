"""Open stores, flatten labelled data and restore it, save models."""
