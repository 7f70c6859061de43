"""The shares of a mixture whose components' laws are known."""

from rrbayes.numerics.arrays import Leaf


def em_step(masses: Leaf, chances: Leaf, counts: Leaf) -> Leaf:
    """`chances` are P(observation | component), [observations, components]."""
    return masses * ((counts / (chances @ masses)) @ chances) / counts.sum()
