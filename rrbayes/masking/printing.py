"""Results that print as their summary."""

from abc import ABC, abstractmethod

from rrbayes.tables import Summary


class Summarised(ABC):
    @abstractmethod
    def summary(self) -> Summary:
        """The result laid out for reading."""

    def __repr__(self) -> str:
        return repr(self.summary())

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()
