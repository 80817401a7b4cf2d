"""`dibs.Executor`, and the workers that run its calls."""
