"""Posteriors of survey models. Importing anything here loads NumPyro."""
