"""Choose a solver, and the strips and cache that fit in memory."""
