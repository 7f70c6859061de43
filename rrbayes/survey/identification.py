"""Whether the answers alone could tell a model's prevalences and unknowns apart."""

import numpy as np

from rrbayes.core.likelihood import Structure
from rrbayes.errors import FitError, listing
from rrbayes.survey.design import check_informative
from rrbayes.survey.specification import Specification


def check_identified(
    spec: Specification, structure: Structure, chances: np.ndarray, matrices: list[np.ndarray]
) -> None:
    """Refuse a design under which some change in the states' shares leaves all answers alone.

    Covariates do not count: they would identify it only through the curve of the link.
    """
    if not spec.design.unknowns:
        check_informative(chances, spec.design)
        return
    # The rank is the same at almost every point, so one irregular point stands for them all.
    shares, scores = np.ones(len(chances)), []
    for number, factor in enumerate(structure.hidden):
        value = np.array(factor.value)
        own = np.sqrt(2 + np.arange(value.max() + 1) * (3.7 + 5.3 * number))
        own /= own.sum()
        shares *= own[value]
        terms = matrices[factor.parts[0]][list(factor.variant), :, 0]
        scores += [((value == k) - own[k])[:, None] * terms for k in range(1, len(own))]
    changes = shares[:, None] * np.hstack(scores)
    directions, sizes, _ = np.linalg.svd(changes, full_matrices=False)
    directions = directions[:, sizes > 1e-9 * sizes[0]]
    seen = np.linalg.matrix_rank(directions.T @ chances.reshape(len(chances), -1), rtol=1e-9)
    if seen < directions.shape[1]:
        raise FitError(
            f"The design cannot identify both the prevalence and "
            f"{listing(spec.design.unknowns.values())}: that is {directions.shape[1]} quantities, "
            f"but the answers give only {seen} independent rate(s), so many values fit equally "
            "well. It needs groups with different known probabilities, or a control question. "
            "Otherwise give the unknown as a number."
        )
