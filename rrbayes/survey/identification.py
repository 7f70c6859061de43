"""Whether the answers alone could tell a model's prevalences and unknowns apart."""

import numpy as np

from rrbayes.core.likelihood import Structure
from rrbayes.errors import FitError, listing
from rrbayes.survey.devices.design import check_informative
from rrbayes.survey.specification import Specification


def check_identified(
    spec: Specification,
    structure: Structure,
    chances: np.ndarray,
    matrices: list[np.ndarray],
    setting: np.ndarray,
) -> None:
    """Refuse a model in which some change of the coefficients leaves all answers alone.

    The test is made where every slope is 0, so that the curve of the link identifies nothing.
    """
    if not spec.design.unknowns:
        check_informative(chances, spec.design)
        return
    # The rank is the same at almost all shares, so one irregular point stands for them all.
    shares, deviations = np.ones(len(chances)), []
    for number, factor in enumerate(structure.hidden):
        value = np.array(factor.value)
        own = np.sqrt(2 + np.arange(value.max() + 1) * (3.7 + 5.3 * number))
        own /= own.sum()
        shares *= own[value]
        deviations += [(factor, (value == k) - own[k]) for k in range(1, len(own))]

    size = sum(matrices[factor.parts[0]].shape[1] for factor, _ in deviations)
    gram, stride = np.zeros((size, size)), -(-len(setting) * len(chances) // 2048)
    for first in range(stride):
        rows = slice(first, len(setting), stride)
        changes = np.hstack(
            [
                (shares * own)[:, None, None] * matrices[f.parts[0]][..., rows][list(f.variant)]
                for f, own in deviations
            ]
        )
        answers = np.einsum("spn,sna->pna", changes, chances[:, setting[rows]]).reshape(size, -1)
        gram += answers @ answers.T
        # A spread of rows nearly always settles it.
        settled = first & (first + 1) == 0 or first == stride - 1
        if settled and np.linalg.matrix_rank(gram, rtol=1e-12, hermitian=True) == size:
            return
    several = " With several questions, independent=True may do." * (len(spec.responses) > 1)
    raise FitError(
        f"The design cannot identify both the prevalence and "
        f"{listing(spec.design.unknowns.values())}: many values give the same answers. It needs "
        "groups with different known probabilities that share one prevalence, so their column "
        f"must stay out of the formula; or a control question; or the unknown as a number.{several}"
    )
