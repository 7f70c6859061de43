"""The commands that need no data of the user's."""

from pathlib import Path
from typing import Literal


def demo(*, seed: int = 1) -> None:
    """Analyse a simulated survey and a masked variable, and print estimates beside the truth.

    Parameters
    ----------
    seed
        Of the simulated data.
    """
    from rrbayes.cli.demonstration import masking_story, survey_story

    print(survey_story(seed), end="\n\n\n", flush=True)
    print(masking_story(seed))


def reproduce(
    *,
    paper: Literal["both", "bourke", "lin"] = "both",
    replicates: int | None = None,
    samples: int | None = None,
    eia: Path | None = None,
    seed: int = 0,
) -> None:
    """Rerun the tables of Bourke's and Lin's papers, and say where and why ours differ.

    Parameters
    ----------
    paper
        Whose tables to rerun.
    replicates
        Surveys for each row of Bourke's table. The default is 10,000; the paper has 400.
    samples
        Masked samples for each row of Lin's tables. The default is 40; the paper has one.
    eia
        A file of the EIA data with the column OTHREVENUE, for Lin's Table 3.
    seed
        Of all random draws.
    """
    from rrbayes.studies.reproduce import reproduce

    print(reproduce(paper=paper, replicates=replicates, samples=samples, eia=eia, seed=seed))
