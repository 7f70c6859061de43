"""`python -m rrbayes` is the command line."""

from rrbayes.cli import main

main()
