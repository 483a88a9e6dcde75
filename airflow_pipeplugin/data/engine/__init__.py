"""Runs a pipe: hands chunks to workers, decides in order, and says how far it has come."""
