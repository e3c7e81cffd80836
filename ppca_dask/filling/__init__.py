"""How good a fill is, and how to make its error bars hold."""
