"""Masking values, measuring what the noise hides, and releasing them."""
