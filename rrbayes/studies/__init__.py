"""Simulation studies, survey planning and the source papers' tables."""
