"""`ctx`, which a task uses to declare its state and to read data in a way that a retry can resume."""
