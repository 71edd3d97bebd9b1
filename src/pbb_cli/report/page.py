"""The report as one HTML page that needs no other file and runs no script."""

import base64
from collections.abc import Sequence
from html import escape
from typing import TYPE_CHECKING

from pbb_cli.report.columns import Columns
from pbb_cli.report.grid import as_html
from pbb_cli.report.layout import Layout
from pbb_cli.report.sheet import bullets, certificate_sheet, export_sheet, is_for_a_model
from pbb_cli.report.tables import explanation, grids
from pbb_cli.store.collection import Collection
from pbb_cli.store.export_folder import Export
from pbb_cli.store.result import Result

if TYPE_CHECKING:  # matplotlib is slow to import, and an export's page has no figures
    from pbb_cli.report.drawing import Picture

_HEAD = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>TITLE</title>
<style>
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2530; background: #fff;
       max-width: 1100px; margin: 2rem auto; padding: 0 1rem; }
h2 { margin-top: 2.2rem; }
.scroll { overflow-x: auto; margin: 1.2rem 0; }
table { border-collapse: collapse; font-size: 14px; font-variant-numeric: tabular-nums; }
caption { text-align: left; font-weight: 600; padding-bottom: .3rem; }
th, td { padding: .25rem .6rem; white-space: nowrap; }
thead { border-top: 2px solid; border-bottom: 1px solid; }
tbody { border-bottom: 2px solid; }
.text { text-align: left; }
.number { text-align: right; }
.note { color: #55616e; max-width: 52rem; }
img { max-width: 100%; }
.sheet { max-width: 46rem; }
.sheet h2 { margin: 1.1rem 0 .2rem; font-size: 1.05rem; }
.sheet p, .sheet ul { margin: .4rem 0; }
.sheet .claim { font-size: 1.5rem; border-left: 4px solid; padding-left: .8rem; margin-bottom: .8rem; }
.sheet th, .sheet td { white-space: normal; overflow-wrap: anywhere; padding: .1rem .6rem; }
details { margin-top: 2rem; }
@media print { body, table { font-size: 9.5pt; } body { margin: 0; } details:not([open]) { display: none; } }
</style>
</head>
<body>
<h1>TITLE</h1>"""
# Kept out of an export's page, which `pbb verify` holds to its exact text. A deviation goes under its mean.
_STYLE_FOR_RUNS = """.scroll td { vertical-align: top; }
.scroll th, .scroll td { padding: .25rem .4rem; }
small { display: block; color: #55616e; }
"""


def build_page(
    collection: Collection, layout: Layout, columns: Columns, pictures: Sequence["Picture"]
) -> str:
    """A single certified run gets its one-page certificate, with the tables and figures folded away below."""
    parts = [f'<div class="scroll">{as_html(table)}</div>' for table in grids(layout, columns)]
    paragraphs = explanation(layout, columns)
    parts += [f'<p class="note">{escape(text)}</p>' for text in paragraphs]
    for picture in pictures:
        source = f"data:image/png;base64,{base64.b64encode(picture.files['png']).decode()}"
        parts.append(
            f'<h2>{escape(picture.title)}</h2><p class="note">{escape(picture.caption)}</p>'
            f'<img alt="{escape(picture.title)}" src="{source}">'
        )
    skipped = [f"{item.path}: {item.reason}" for item in (*collection.unreadable_sweeps, *collection.skipped)]
    parts.append(bullets("Runs left out", skipped))
    title = "Risk certificates"
    if len(collection.runs) == 1 and not skipped and is_for_a_model(collection.runs[0].result):
        title, sheet = "Risk certificate", f'<div class="sheet">{certificate_sheet(collection.runs[0])}</div>'
        parts = [sheet, "<details><summary>For specialists</summary>", *parts, "</details>"]
    return _page(title, parts, _STYLE_FOR_RUNS)


def export_page(record: Export, result: Result | None) -> str:
    return _page("Risk certificate", [f'<div class="sheet">{export_sheet(record, result)}</div>'])


def _page(title: str, parts: Sequence[str], more_style: str = "") -> str:
    head = _HEAD.replace("TITLE", title).replace("</style>", f"{more_style}</style>")
    return "\n".join([head, *parts, "</body>\n</html>\n"])
