"""The command line. Commands import what they need when they run, so that help is instant."""

import sys
import warnings
from collections.abc import Sequence

from cyclopts import App, Parameter

from rrbayes.cli.examples import demo, reproduce
from rrbayes.errors import RRBayesError

app = App(
    name="rrbayes",
    help="Statistics on data hidden behind known noise: randomized response and masking.",
    help_epilogue="Start with `rrbayes demo`. Each command has its own `--help`.",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
)
for position, command in enumerate([demo, reproduce]):
    app.command(command, sort_key=position)


def run(arguments: Sequence[str]) -> int:
    """Run one command and give its exit code. A user's mistake is one message, not a traceback."""
    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda text, *_, **__: print(f"Warning: {text}", file=sys.stderr)
            app(arguments)
    except (RRBayesError, OSError) as error:
        print(f"Error: {error}", file=sys.stderr)
        return 1
    return 0


def main() -> None:
    sys.exit(run(sys.argv[1:]))
