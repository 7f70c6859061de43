"""Text files and workbooks as plain grids of cells."""

import csv
import io
import re
from collections import Counter
from contextlib import suppress
from itertools import islice
from statistics import multimode
from typing import Any, NamedTuple

import charset_normalizer
import numpy as np
import pyarrow as pa
from pyarrow.csv import ConvertOptions, ParseOptions, ReadOptions, read_csv
from python_calamine import CalamineWorkbook

from rrbayes.errors import InputError, listing
from rrbayes.files.numerals import NUMERAL, as_text

SAMPLE_ROWS = 200
ONE_COLUMN = "\x1f"  # a separator that splits nothing
_USUAL_ENCODINGS = ["utf_8", "utf_16", "cp1252"]


class Grid(NamedTuple):
    cells: Any  # an Arrow table of text, with every row of the file
    widths: np.ndarray  # how many cells each row was written with
    stored: dict[int, set[str]]  # by column, the cells that a workbook holds as numbers or dates
    separator: str = ""
    content: bytes = b""  # of a text file

    def empty_lines(self) -> np.ndarray:
        """Which rows of a text file have no separator, unlike a record of blank cells."""
        gaps = [b"\n\n", b"\n\r", b"\r\r"] if b"\r" in self.content else [b"\n\n"]
        if not any(gap in self.content for gap in gaps):
            return self.widths < 2
        records = _records(self.content.decode("utf-8-sig"), self.separator)
        return np.fromiter(map(len, records), int, len(self.widths)) < 2


def from_text(content: bytes, separator: str | None = None, encoding: str | None = None) -> Grid:
    if encoding is None and not content.isascii():
        # Tables are full of punctuation, which the default threshold takes for mojibake.
        fits = charset_normalizer.from_bytes(content, cp_isolation=_USUAL_ENCODINGS, threshold=99)
        encoding = min((own.encoding for own in fits), key=_USUAL_ENCODINGS.index, default="utf-8")
    content = content if encoding in (None, "utf_8") else content.decode(encoding).encode()
    start = content[: 2**20].decode("utf-8-sig", "ignore")
    if b"\0" in content or not start.strip():
        fault = "holds NUL characters, so it is not plain text" if content.strip() else "is empty"
        raise InputError(f"It {fault}. Check its extension, or save it again as CSV in UTF-8")
    if not re.fullmatch("[\t\x1f !#-~]", separator := str(separator or _separator(start))):
        raise InputError(f"separator={separator!r} must be one ASCII character, such as ';'")
    if "\r\r\n" in start:  # as Python's csv module writes on Windows
        content = content.replace(b"\r\r\n", b"\r\n")
    if f'{separator} "' in start or separator == " ":
        # Arrow honours a quote only right after the separator.
        after = re.escape(separator.encode())
        spaces = b"(?<= ) +" if separator == " " else b'(?<=%s) +(?=")' % after
        content = re.sub(b'("[^"]*")|' + spaces, rb"\1", content)
    end = len(content) - len(content[-999:]) + len(content[-999:].rstrip(b"\r\n"))
    width = max(multimode(len(row) for row in _sample(start, separator) if row[1:]), default=1)
    cells, widths = _split(pa.py_buffer(content)[:end], separator, width, b'"' in content)
    # A stray quote swallows the rows after it, which only a strict reading tells from a long cell.
    line_end, rows = b"\n" if "\n" in start else b"\r", []
    try:
        if b'"' in content:
            has_long_cells = len(cells) <= content.count(line_end, 0, end)
            checked = (
                content if has_long_cells else content[: content.rfind(line_end, 0, 2**16) + 1]
            )
            rows.extend(map(len, _records(checked.decode("utf-8-sig"), separator, strict=True)))
    except csv.Error as error:
        raise InputError(f"Row {len(rows) + 1} is broken ({error}). Check its quotes") from None
    return Grid(cells, widths, {}, separator, content)


def from_workbook(content: bytes, sheet: str | None = None) -> Grid:
    with CalamineWorkbook.from_filelike(io.BytesIO(content)) as book:
        opened = (book.get_sheet_by_name(n, load_merged_cells=False) for n in book.sheet_names)
        sheets = {own.name: own.to_python(skip_empty_area=False) for own in opened if own.height}
    tables = {name: rows for name, rows in sheets.items() if not _are_notes(rows)}
    columns = list(zip(*one_table(sheets if sheet else tables or sheets, sheet), strict=True))
    text = pa.table({str(k): list(map(as_text, own)) for k, own in enumerate(columns)})
    stored = ({as_text(cell) for cell in own if not isinstance(cell, str)} for own in columns)
    return Grid(text, np.full(len(text), len(columns)), dict(enumerate(stored)))


def _are_notes(rows: list[list[Any]]) -> bool:
    """Whether a sheet is a few lines, with no numbers and no answer given twice."""
    cells = [str(cell) for row in rows[:21] for cell in row if cell != ""]
    numeric = sum(any(NUMERAL.fullmatch(str(cell)) for cell in row) for row in rows[:21])
    return len(rows) <= 20 and numeric < 2 and len(set(cells)) == len(cells)


def one_table(tables: dict[str, Any], sheet: str | None) -> Any:
    if sheet not in tables and (sheet is not None or len(tables) != 1):
        choice = f"has the tables {listing(tables)}. Choose one with sheet="
        raise InputError(f"It {choice if tables else 'is empty, or holds no table'}")
    return tables[sheet or next(iter(tables))]


def _separator(start: str) -> str:
    """The one that gives the most rows one width. Spaces count only after R's quoted names."""
    scores = {ONE_COLUMN: 0.25}
    for separator in "\t;,|" + (" " if re.match('(".*\n)?"[^"]*" ', start) else ""):
        split = [row for row in _sample(start, separator) if len(row) > 1]
        # With no names to split, commas may be the decimals or the prose of a single column.
        are_decimals = all(NUMERAL.fullmatch(",".join(row)) for row in split) and '",' not in start
        are_prose = "," not in start.partition("\n")[0] and not re.search(r",[^ ]|, [-\d]", start)
        if split and not (separator == "," and (are_decimals or are_prose)):
            regular = max(Counter(map(len, split)).values())
            scores[separator] = regular / len(_sample(start, separator))
    return max(scores, key=scores.__getitem__)


def _records(text: str, separator: str, **options: Any) -> Any:
    return csv.reader(io.StringIO(text, newline=""), delimiter=separator, **options)


def _sample(start: str, separator: str) -> list[list[str]]:
    rows, records = [], _records(start, separator, skipinitialspace=True)
    with suppress(csv.Error):  # a cell too long for Python, which Arrow will read
        rows.extend(islice(filter(None, records), SAMPLE_ROWS))
    return rows


def _split(content: Any, separator: str, width: int, has_quotes: bool) -> tuple[Any, np.ndarray]:
    """The cells, and each row's own width. Rows of another than `width` are padded or cut."""
    names, odd = [str(k) for k in range(width)], []
    as_typed = ConvertOptions(column_types=dict.fromkeys(names, pa.string()))
    dialect = ParseOptions(
        delimiter=separator, newlines_in_values=has_quotes, ignore_empty_lines=False
    )
    try:
        table = read_csv(content, ReadOptions(column_names=names), dialect, as_typed)
    except pa.ArrowInvalid:  # only a single thread knows the numbers of the odd rows
        dialect.invalid_row_handler = lambda row: odd.append(row) or "skip"
        one_thread = ReadOptions(column_names=names, use_threads=False)
        table = read_csv(content, one_thread, dialect, as_typed)
    pieces, done, widths = [], 0, np.full(len(table) + len(odd), width)
    for count, row in enumerate(odd):
        cells = next(_records(row.text, separator))
        widths[row.number - 1] = len(cells) if any(cells[width:]) else min(len(cells), width)
        fitted = pa.table([[cell] for cell in (cells + [""] * width)[:width]], names)
        pieces += [table[done : (done := row.number - 1 - count)], fitted]
    return pa.concat_tables([*pieces, table[done:]]), widths
