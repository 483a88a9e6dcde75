"""The analyzer's checks, each for one kind of mistake."""
