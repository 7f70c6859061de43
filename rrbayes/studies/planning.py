"""Planning a survey: how many respondents it needs, and which design."""

from rrbayes.studies.plans import coefficient, difference, prevalence
from rrbayes.studies.power import Plan, Power
from rrbayes.studies.privacy import best_design, frontier

__all__ = ["Plan", "Power", "best_design", "coefficient", "difference", "frontier", "prevalence"]
