"""From Python to lowered IR: `frontend` makes `ir`, and `passes` rewrite it with `analysis`."""
