"""Several models side by side, for a paper."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from html import escape
from typing import Any

import numpy as np
import pandas as pd

from rrbayes.errors import InputError, check_integer, check_option

_LATEX = {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}"}


@dataclass(frozen=True, repr=False)
class ModelTable:
    """Formatted coefficients with one column a model. Labels stay text in every format."""

    frame: pd.DataFrame

    def to_latex(self) -> str:
        """A booktabs `tabular`."""
        styled: Any = self.frame.style.format(escape="latex").format_index(escape="latex")
        text = styled.format_index(escape="latex", axis=1).to_latex(hrules=True)
        return text.translate(str.maketrans(_LATEX))

    def to_markdown(self) -> str:
        def plain(text: str) -> str:
            return re.sub(r"([\\`*_\[\]|$~])", r"\\\1", escape(" ".join(text.split()), quote=False))

        return self.frame.rename(index=plain, columns=plain).to_markdown(disable_numparse=True)

    def to_html(self) -> str:
        return self.frame.to_html(border=0, classes="tex2jax_ignore mathjax_ignore")

    def __repr__(self) -> str:
        return self.frame.to_string()

    _repr_html_ = to_html


def model_table(
    results: Mapping[str, Any], *, digits: int = 3, uncertainty: str = "se"
) -> ModelTable:
    """Put the coefficients of fits, posteriors or regressions side by side.

    Parameters
    ----------
    results
        Each column's heading and result.
    digits
        Decimals. A smaller estimate gets as many as show two digits of its standard error.
    uncertainty
        What follows each estimate: its "se" or its 95% "interval".
    """
    check_integer("digits", digits, least=0, most=15)
    check_option("uncertainty", uncertainty, ["se", "interval"])
    if not (isinstance(results, Mapping) and results) or not all(
        hasattr(result, "coefficients") for result in results.values()
    ):
        raise InputError("model_table takes a dict of results, such as {'Model 1': fit}.")

    def cell(estimate: float, se: float, lower: float, upper: float) -> str:
        places = 1 - int(np.floor(np.log10(se))) if 0 < se < 10.0**-digits else digits
        rest = (
            f"({se:.{places}f})"
            if uncertainty == "se"
            else f"[{lower:.{places}f}, {upper:.{places}f}]"
        )
        return f"{estimate:.{places}f} {rest}" if np.isfinite(estimate) else str(estimate)

    body = {
        str(name): {
            ": ".join(np.atleast_1d(label)): cell(*row)  # pyright: ignore
            for label, row in result.coefficients[["estimate", "se", "lower", "upper"]].iterrows()
        }
        for name, result in results.items()
    }
    groups = {str(name): getattr(result, "groups", {}) for name, result in results.items()}
    # A group of a random effect may be a person who answered several times.
    repeated = any(kind != "clusters" for own in groups.values() for kind in own)
    sizes = {
        str(name): {"answers" if repeated else "respondents": result.n, **groups[str(name)]}
        for name, result in results.items()
    }
    shown = {name: {k: f"{count:,}" for k, count in own.items()} for name, own in sizes.items()}
    frame = pd.concat([pd.DataFrame(body), pd.DataFrame(shown)])
    return ModelTable(frame.fillna(""))
