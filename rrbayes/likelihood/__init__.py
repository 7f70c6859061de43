"""The one likelihood, its factors, its derivatives and its priors. Arrays only."""
