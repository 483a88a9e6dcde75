"""Pipes, datasets and the loader."""
