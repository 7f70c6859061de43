"""The studies of the calibration audit, which `benchmarks/calibration.py` runs."""

from audit import combined, fits, masked, posteriors, samples  # noqa: F401
from audit.findings import STUDIES

__all__ = ["STUDIES"]
