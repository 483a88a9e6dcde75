"""Where a pipe ends: workers stage parts, and the parent publishes them as one dataset."""
