"""The command line. Commands import what they need when they run, so that help is instant."""

import gc
import io
import os
import re
import sys
import warnings
from collections.abc import Sequence

from cyclopts import App, Parameter

from rrbayes.cli.examples import demo, reproduce, show
from rrbayes.cli.masking import mask, risk, unmask
from rrbayes.cli.survey import fit, power
from rrbayes.errors import RRBayesError

app = App(
    name="rrbayes",
    help="Statistics on data hidden behind known noise: randomized response and masking.",
    default_parameter=Parameter(negative=()),
    result_action="return_value",
    suppress_keyboard_interrupt=False,
)
for position, command in enumerate([demo, fit, power, mask, risk, unmask, show, reproduce]):
    app.command(command, sort_key=position)


def run(arguments: Sequence[str]) -> int:
    """Run one command and give its exit code. A user's mistake is one message, not a traceback."""

    def tell(kind: str, message: object) -> None:
        print(f"{kind}: {_as_flags(str(message), arguments)}", file=sys.stderr)

    try:
        with warnings.catch_warnings():
            warnings.showwarning = lambda message, *_, **__: tell("Warning", message)
            app(arguments)
    except (RRBayesError, OSError) as error:
        tell("Error", error)
        return 1
    return 0


def main() -> None:
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")
    # Importing and tracing make many lasting objects, which the collector would keep walking.
    gc.set_threshold(200_000)
    try:
        code = run(sys.argv[1:])
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr, flush=True)
        os._exit(130)  # an orderly exit would wait for the compiled calls under way
    gc.freeze()
    sys.exit(code)


def _as_flags(message: str, arguments: Sequence[str]) -> str:
    """The library's messages name Python arguments: write `level=2` as `--level 2`."""
    flags = {name for own in app[arguments[0]].assemble_argument_collection() for name in own.names}

    def flag(match: re.Match[str]) -> str:
        name = "--" + match[1].replace("_", "-")
        return f"{name}{' ' * bool(match[2])}" if name in flags else match[0]

    message = re.sub(r"(?<=_rows=)\[(\d+)\]", r"\1", message)
    return re.sub(r"(?<!\S)(\w+)=(?=([^\s.,]|\.\d)?)", flag, message)
