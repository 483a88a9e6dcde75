"""Runs one task of a plan, and a whole plan locally."""
