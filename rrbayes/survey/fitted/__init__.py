"""Maximum-likelihood fits and their tables."""
