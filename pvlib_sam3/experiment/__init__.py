"""Training, scoring, the grid and its run records."""
