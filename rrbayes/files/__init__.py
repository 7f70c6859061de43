"""Opening users' data files."""

from rrbayes.files.reading import read_table

__all__ = ["read_table"]
