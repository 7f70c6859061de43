"""The commands that read no data: the demonstrations, and saved results."""

from pathlib import Path
from typing import Literal

from rrbayes.cli.options import Json, print_summary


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
    json: Json = False,
) -> None:
    """Rerun the tables of Bourke's and Lin's papers, and say where and why ours differ.

    Parameters
    ----------
    paper
        Whose tables to rerun.
    replicates
        Surveys for each row of Bourke's table. The default is 10,000; the paper has 400.
    samples
        Masked samples for each row of Lin's tables. The default is 20; the paper has one.
    eia
        A file of the EIA data with the column OTHREVENUE, for Lin's Table 3.
    seed
        Of all random draws.
    """
    from rrbayes.papers.reproduce import reproduce

    found = reproduce(paper=paper, replicates=replicates, samples=samples, eia=eia, seed=seed)
    print_summary(found, json)


def show(file: Path, /, *, json: Json = False) -> None:
    """Print a result that `--save` or `rb.save` wrote.

    Parameters
    ----------
    file
        The saved result.
    """
    from rrbayes.saving import load
    from rrbayes.simulation.study import Study
    from rrbayes.tables import Summary

    result = load(file)
    if not isinstance(result, Study):
        print_summary(result.summary(), json)
    elif json:
        print_summary(
            Summary("Simulation study", result.facts, {"Results": result.summary()}), json
        )
    else:
        print(result)
