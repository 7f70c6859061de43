"""Why a fit failed, and what to do about it."""

import numpy as np

from rrbayes.assembly.contradictions import contradictions
from rrbayes.errors import FitError, listing
from rrbayes.fitting.estimate import Maximum
from rrbayes.solvers.verdict import Status


def check_status(found: Maximum) -> None:
    """Anything but convergence or a boundary raises."""
    if found.status > Status.BOUNDARY:
        conflicts = contradictions(found.prepared.respondents, found.prepared.spec.design)
        raise FitError(" ".join([_explain(found), *conflicts]))


def _explain(found: Maximum) -> str:
    prepared, status, loose = found.prepared, Status(int(found.status)), found.delta.loose
    if status is Status.RUNAWAY:
        # Without a flat slope, it is a step that fits better.
        loose = loose & prepared.continuous.any(1)
        loose = loose if loose.any() else prepared.step_terms
    terms, taken = listing(np.array(prepared.coefficient_names)[loose]), int(found.optimum.steps)
    unconverged = (
        f"Plain EM is still moving after {taken:,} iterations. Raise max_iterations, or leave "
        "method= out for the accelerated fit."
        if found.solution.path is not None
        else f"The fit did not converge in {taken:,} steps{terms and f', moving along {terms}'}. "
        'Raise max_iterations, simplify the model, or pass prior="weak".'
    )
    return {
        Status.RUNAWAY: f"The likelihood has no finite maximum: {terms} can grow without bound, "
        "because these answers say too little about the model. "
        'Pass prior="weak" or remove terms.',
        Status.UNIDENTIFIED: f"These data do not identify {terms}: many values fit equally well. "
        "Remove those terms, or use a design that tells them apart.",
        Status.COLLAPSED: f"The scale of {prepared.spec.outcome!r} collapses onto a few values in "
        "one state or group, where the likelihood is unbounded and the fit means nothing. Use a "
        'common scale (leave scale= out) or pass prior="weak".',
        Status.UNCONVERGED: unconverged,
    }[status]
