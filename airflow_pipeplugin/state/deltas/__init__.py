"""Finding what changed in a state, and making the same change to a copy."""
