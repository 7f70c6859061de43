"""A formula's text as a tree of tokens: names, literals and symbols, nested by their brackets."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from enum import Enum, auto

from rrbayes.errors import InputError

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_LONG_SYMBOLS = ("%in%", "**", "||")


class Kind(Enum):
    WORD = auto()  # letters, digits, underscores and dots: a name or a number
    QUOTED = auto()  # a name in backticks
    STRING = auto()
    SYMBOL = auto()
    BRACKET = auto()


@dataclass(frozen=True)
class Token:
    kind: Kind
    text: str  # as typed, with any quotes or brackets
    spaced: bool = False  # whether white space comes before it
    inside: tuple["Token", ...] = ()

    def is_symbol(self, *symbols: str) -> bool:
        return self.kind is Kind.SYMBOL and self.text in symbols

    def opens_with(self, brackets: str) -> bool:
        return self.kind is Kind.BRACKET and self.text[0] in brackets


def tokenise(text: str) -> tuple[Token, ...]:
    levels: list[list[Token]] = [[]]
    open_brackets: list[Token] = []
    for token in _scan(text):
        if token.is_symbol(*_CLOSERS):
            open_brackets.append(token)
            levels.append([])
        elif token.is_symbol(*_CLOSERS.values()):
            if not open_brackets or _CLOSERS[(opener := open_brackets.pop()).text] != token.text:
                raise InputError(f"The formula {text!r} cannot be read: {token.text} has no match.")
            inside = tuple(levels.pop())
            whole = opener.text + source(inside) + token.text
            levels[-1].append(Token(Kind.BRACKET, whole, opener.spaced, inside))
        else:
            levels[-1].append(token)
    if open_brackets:
        raise InputError(
            f"The formula {text!r} cannot be read: {open_brackets[-1].text} is never closed."
        )
    return tuple(levels[0])


def source(tokens: Sequence[Token]) -> str:
    """The text of `tokens`, spaced as it was typed."""
    return "".join(f" {token.text}" if token.spaced else token.text for token in tokens).strip()


def split_at(tokens: Sequence[Token], *symbols: str) -> list[tuple[Token, ...]]:
    """The runs between the `symbols` that lie outside all brackets."""
    runs: list[list[Token]] = [[]]
    for token in tokens:
        if token.is_symbol(*symbols):
            runs.append([])
        else:
            runs[-1].append(token)
    return [tuple(run) for run in runs]


def _scan(text: str) -> Iterator[Token]:
    start = 0
    while start < len(text):
        if text[start].isspace():
            start += 1
            continue
        kind, stop = _extent(text, start)
        yield Token(kind, text[start:stop], spaced=text[start - 1 : start].isspace())
        start = stop


def _extent(text: str, start: int) -> tuple[Kind, int]:
    """The kind of the token that begins at `start`, and where it ends."""
    first, stop = text[start], start + 1
    if first in "`'\"":
        while stop < len(text) and text[stop] != first:
            stop += 2 if text[stop] == "\\" and first != "`" else 1
        if stop < len(text):
            return Kind.QUOTED if first == "`" else Kind.STRING, stop + 1
    elif _is_word(first):
        while stop < len(text) and _is_word(text[stop]):
            stop += 1
        return Kind.WORD, stop
    symbol = next((each for each in _LONG_SYMBOLS if text.startswith(each, start)), first)
    return Kind.SYMBOL, start + len(symbol)


def _is_word(letter: str) -> bool:
    return letter == "." or f"a{letter}".isidentifier()
