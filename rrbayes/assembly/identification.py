"""Whether the answers alone could tell a model's prevalences and unknowns apart."""

from collections.abc import Collection

import numpy as np

from rrbayes.assembly.prepared import Prepared
from rrbayes.errors import FitError, listing
from rrbayes.likelihood.factors import Hidden


def check_identified(prepared: Prepared, informed: Collection[Hidden] = ()) -> None:
    if is_identified(prepared, informed):
        return
    spec = prepared.spec
    several = " With several questions, independent=True may do." if spec.responses[1:] else ""
    if not spec.design.unknowns:
        raise FitError(
            f"The answers to {listing(spec.responses)} cannot identify the model: too few "
            f"respondents gave them together, or a design says nothing of its trait.{several}"
        )
    raise FitError(
        f"The design cannot identify both the prevalence and "
        f"{listing(spec.design.unknowns.values())}: many values give the same answers. It needs "
        "groups with different known probabilities that share one prevalence, so their column "
        "must stay out of the formula; or a control question; or the unknown as a number; or an "
        f"informative prior for it, as in model.sample(data, priors=...).{several}"
    )


def is_identified(prepared: Prepared, informed: Collection[Hidden] = ()) -> bool:
    """Whether every change of the coefficients changes the answers, `informed` intercepts aside.

    The test is made where every slope is 0, so that the curve of the link identifies nothing.
    """
    if not prepared.spec.design.unknowns and prepared.respondents.skipped is None:
        return True
    structure, rows = prepared.problem.structure, prepared.problem.rows
    chances, setting = np.exp(prepared.problem.log_device), rows.setting[: prepared.problem.used]
    for factor in structure.reported:  # a channel's reports are taken to tell its states apart
        seen = np.eye(max(factor.value) + 1)[list(factor.value), None, None]
        chances = (chances[..., None] * seen).reshape(*chances.shape[:2], -1)
    matrices = list(rows.matrices)
    for factor in informed:
        part = factor.parts[0]
        # The part's columns less their means span what is left.
        means = prepared.bases[part].projector.mean(0)
        matrices[part] = np.linalg.svd(means[None])[2][1:] @ matrices[part]
    # The rank is the same at almost all shares, so one irregular point stands for them all.
    shares, deviations = np.ones(len(chances)), []
    for number, factor in enumerate(structure.hidden):
        value = np.array(factor.value)
        own = np.sqrt(2 + np.arange(value.max() + 1) * (3.7 + 5.3 * number))
        own /= own.sum()
        shares *= own[value]
        deviations += [(factor, (value == k) - own[k]) for k in range(1, len(own))]

    size = sum(matrices[factor.parts[0]].shape[1] for factor, _ in deviations)
    if not size:
        return True
    gram, stride = np.zeros((size, size)), -(-len(setting) * len(chances) // 2048)
    for first in range(stride):
        some = slice(first, len(setting), stride)
        changes = np.hstack(
            [
                (shares * own)[:, None, None] * matrices[f.parts[0]][..., some][list(f.variant)]
                for f, own in deviations
            ]
        )
        answers = np.einsum("spn,sna->pna", changes, chances[:, setting[some]]).reshape(size, -1)
        gram += answers @ answers.T
        # A spread of rows nearly always settles it, so the rank is tried as their number doubles.
        is_due = (first + 1).bit_count() == 1 or first == stride - 1
        if is_due and np.linalg.matrix_rank(gram, rtol=1e-12, hermitian=True) == size:
            return True
    return False
