"""Recovering the distribution behind masked values."""
