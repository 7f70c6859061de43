"""Plots of results. Each draws on `ax`, or on a new figure, and returns the axes."""

from rrbayes.plots.distributions import by_state
from rrbayes.plots.fits import coefficients, estimates, prevalence, trace
from rrbayes.plots.masking import approximants, density, risk_utility
from rrbayes.plots.studies import estimators, frontier, power

__all__ = [
    "approximants",
    "by_state",
    "coefficients",
    "density",
    "estimates",
    "estimators",
    "frontier",
    "power",
    "prevalence",
    "risk_utility",
    "trace",
]
