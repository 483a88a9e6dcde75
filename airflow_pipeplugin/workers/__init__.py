"""Worker processes and the protocol that they speak. Knows nothing of files or plans."""
