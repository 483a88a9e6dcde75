"""Speed and memory, measured side by side with the peers. Run with `make bench`."""
