"""Maximum likelihood, with its tests and its bootstrap."""
