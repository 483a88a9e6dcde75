"""Runs the steps of one task."""
