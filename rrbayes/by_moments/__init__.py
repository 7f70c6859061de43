"""Estimators that need no likelihood: weighted means, with each row's influence."""
