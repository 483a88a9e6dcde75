"""One function for each tool on each workload. Each runs in a process of its own, and imports only its own tool."""
