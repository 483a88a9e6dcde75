"""Deltas, the codec, the journal and storage."""
