"""A model's posterior: its priors, its tables and its checks."""
