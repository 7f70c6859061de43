"""Planning a survey: how many respondents it needs, and which design."""

from rrbayes.planning.plans import coefficient, difference, prevalence
from rrbayes.planning.power import Plan, Power
from rrbayes.planning.privacy import best_design, frontier

__all__ = ["Plan", "Power", "best_design", "coefficient", "difference", "frontier", "prevalence"]
