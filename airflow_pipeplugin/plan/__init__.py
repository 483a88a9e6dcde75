"""A job as data, with its analyzer and printer. No I/O and no processes."""
