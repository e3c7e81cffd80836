"""One file per solver, and the planner that chooses among them."""
