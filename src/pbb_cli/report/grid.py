"""A table of text cells, and its forms. Whatever a cell holds, it stays text in each of them."""

import csv
import io
import re
from dataclasses import dataclass

from rich.cells import cell_len


@dataclass(frozen=True)
class Grid:
    header: tuple[str, ...]
    rows: tuple[tuple[str, ...], ...]
    text_columns: int  # the first columns hold names; the rest hold numbers, and align right
    title: str = ""
    above: tuple[str, ...] = ()  # the upper line of a header of two lines, which only plain text has


def printable(text: str) -> str:
    """One line, without the control characters that a terminal or a typesetter would obey."""
    return "".join(character if character.isprintable() else " " for character in text)


def as_text(grid: Grid) -> str:
    header = (grid.above, grid.header) if any(grid.above) else (grid.header,)
    lines = [[printable(cell) for cell in row] for row in (*header, *grid.rows)]
    widths = [max(map(cell_len, column)) for column in zip(*lines, strict=True)]
    lines.insert(len(header), ["-" * width for width in widths])

    def pad(cell: str, column: int) -> str:
        space = " " * (widths[column] - cell_len(cell))
        return cell + space if column < grid.text_columns else space + cell

    body = ["  ".join(pad(cell, column) for column, cell in enumerate(line)).rstrip() for line in lines]
    return "\n".join([printable(grid.title), *body] if grid.title else body)


def markdown_text(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~$#])", r"\\\1", printable(text))


def as_markdown(grid: Grid) -> str:
    rule = ["---" if column < grid.text_columns else "---:" for column in range(len(grid.header))]
    header, *rows = ([markdown_text(cell) for cell in row] for row in (grid.header, *grid.rows))
    table = "\n".join(f"| {' | '.join(row)} |" for row in (header, rule, *rows))
    return f"**{markdown_text(grid.title)}**\n\n{table}" if grid.title else table


def spreadsheet_text(cell: str) -> str:
    """A leading apostrophe stops a spreadsheet from reading text as a formula."""
    cell = printable(cell)
    is_number = re.fullmatch(r"-?[0-9]+(\.[0-9]+)?(e[-+]?[0-9]+)?", cell)
    return f"'{cell}" if cell.lstrip().startswith(("=", "+", "-", "@")) and not is_number else cell


def as_csv(grid: Grid) -> str:
    text = io.StringIO()
    rows = ([spreadsheet_text(cell) for cell in row] for row in (grid.header, *grid.rows))
    csv.writer(text, lineterminator="\n").writerows(rows)
    return text.getvalue().removesuffix("\n")


_LATEX = {character: f"\\{character}" for character in "&%$#_{}"} | {
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",  # after \\ or \midrule, a bare [ or * would be read as an argument
    "]": "{]}",
    "*": "{*}",
    "`": r"\`{}",
    "±": r"$\pm$",
    "δ": r"$\delta$",
    "′": "$'$",
    '"': r"\texttt{\char34}",  # a bare one is a closing quote, or a command of babel's
}
_LATIN_LETTERS = "ÀÁÂÃÄÅÆÇÈÉÊËÌÍÎÏÑÒÓÔÕÖØÙÚÛÜÝßàáâãäåæçèéêëìíîïñòóôõöøùúûüýÿŒœŠšŽžČčŁł"


def latex_text(text: str) -> str:
    """Characters that plain pdfLaTeX cannot set appear as their code points."""

    def escape(character: str) -> str:
        settable = character.isascii() or character in _LATIN_LETTERS
        return _LATEX.get(character, character if settable else f"(U+{ord(character):04X})")

    return "".join(map(escape, printable(text))).replace("--", "-{}-")
