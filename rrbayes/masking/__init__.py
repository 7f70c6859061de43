"""Noise-multiplied data."""
