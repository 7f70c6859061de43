"""What the methods for several columns share: the noise's moments, and their own error."""

from collections.abc import Callable, Hashable, Mapping
from typing import NamedTuple

import numpy as np

from rrbayes.noise import Noise


class NoiseMoments(NamedTuple):
    mean: float = 1.0
    square: float = 1.0
    log_mean: float = 0.0
    log_square: float = 0.0

    @classmethod
    def of(cls, law: Noise) -> "NoiseMoments":
        return cls(law.mean, law.moment(2), *law.log_moments)

    @property
    def inflation(self) -> float:
        """How much the noise, scaled to mean 1, multiplies a mean square."""
        return self.square / self.mean**2

    @property
    def log_variance(self) -> float:
        return self.log_square - self.log_mean**2


MomentsByColumn = Mapping[Hashable, NoiseMoments]


def noise_moments(laws: Mapping[Hashable, Noise]) -> dict[Hashable, NoiseMoments]:
    return {name: NoiseMoments.of(law) for name, law in laws.items()}


def noise_sample_errors(
    statistic: Callable[[MomentsByColumn], np.ndarray], laws: Mapping[Hashable, Noise]
) -> list[np.ndarray]:
    """Independent one-sd changes in a statistic, from the error of any noise samples."""
    # Columns that were given the same sample share its error.
    sharing: dict[bytes, list[Hashable]] = {}
    for name, law in laws.items():
        if np.isfinite(law.sample_size):
            sharing.setdefault(law.atoms[0].tobytes(), []).append(name)
    moments, step, errors = noise_moments(laws), 1e-3, []
    for names in sharing.values():
        draws, centre = laws[names[0]].atoms[0], np.array(moments[names[0]])
        features = np.column_stack([draws, draws**2, np.log(draws), np.log(draws) ** 2]) - centre
        for direction in np.linalg.qr(features, mode="r") / len(draws):
            up, down = (
                statistic(moments | dict.fromkeys(names, NoiseMoments(*(centre + move))))
                for move in (step * direction, -step * direction)
            )
            errors.append((up - down) / (2 * step))
    return errors
