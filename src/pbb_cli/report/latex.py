"""A LaTeX `table` that fits the page. It needs the booktabs package, and graphicx to shrink a large table."""

from collections.abc import Sequence

from pbb_cli.report.grid import Grid, latex_text

# Box 4 is the table, box 6 its notes, and \dimen4 the height that the notes and a caption leave.
_FLOAT = r"""%% Needs \usepackage{booktabs,graphicx}
\begin{table}[tp]
\centering
%(caption)s\footnotesize\setlength{\tabcolsep}{3pt}
\sbox4{%%
%(tabular)s}
\setbox6=\vbox{\hsize=\linewidth\scriptsize\raggedright
%(notes)s\par}
\ifdefined\resizebox
  \ifdim\wd4>\linewidth \sbox4{\resizebox{\linewidth}{!}{\usebox4}}\fi
  \dimen4=\dimexpr.75\textheight-\ht6\relax
  \ifdim\dimexpr\ht4+\dp4\relax>\dimen4 \sbox4{\resizebox*{!}{\dimen4}{\usebox4}}\fi
\fi
\smallskip\usebox4\par\medskip\box6
\end{table}"""
_MOST_CHARACTERS_OF_NOTES = 2500  # about half a page
_NOTES_FOLLOW = "The assumptions and warnings that go with this table are in the text beside it."


def line(cells: Sequence[str]) -> str:
    """Of cells that are LaTeX already."""
    return " & ".join(cells) + r" \\"


def tabular(head: Sequence[str], body: Sequence[str], *, text_columns: int, columns: int) -> str:
    begin = rf"\begin{{tabular}}{{{'l' * text_columns}{'r' * (columns - text_columns)}}}"
    return "\n".join([begin, r"\toprule", *head, r"\midrule", *body, r"\bottomrule", r"\end{tabular}"])


def as_tabular(grid: Grid) -> str:
    header, *rows = (line([latex_text(cell) for cell in row]) for row in (grid.header, *grid.rows))
    return tabular([header], rows, text_columns=grid.text_columns, columns=len(grid.header))


def table_float(content: str, *, caption: str, notes: Sequence[str]) -> str:
    """`content` is LaTeX, and the rest is plain text.

    The notes are in the float, so that they stay with it (V12). Those that would run off its page follow it.
    """
    paragraphs = "\\par\n".join(map(latex_text, notes))
    fits = sum(map(len, notes)) <= _MOST_CHARACTERS_OF_NOTES
    table = _FLOAT % {
        "caption": f"\\caption{{{latex_text(caption)}}}\n" if caption else "",
        "tabular": content,
        "notes": paragraphs if fits else _NOTES_FOLLOW,
    }
    return table if fits else f"{table}\n\n{{\\footnotesize\\raggedright\n{paragraphs}\\par}}"
