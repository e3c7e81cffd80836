"""The order of a fit, the solvers, and the planner that chooses among them."""
