"""The report as one HTML page that needs no other file and runs no script."""

import base64
from collections.abc import Sequence
from html import escape

from pbb_cli.report.figures import Picture
from pbb_cli.report.grid import Grid, as_html
from pbb_cli.report.tables import legend
from pbb_cli.store.collection import Collection

_HEAD = """<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<title>Risk certificates</title>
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
</style>
</head>
<body>
<h1>Risk certificates</h1>"""


def _list(title: str, items: Sequence[str]) -> str:
    return (
        f"<h2>{title}</h2><ul>{''.join(f'<li>{escape(item)}</li>' for item in items)}</ul>" if items else ""
    )


def build_page(collection: Collection, tables: Sequence[Grid], pictures: Sequence[Picture]) -> str:
    parts = [_HEAD, f'<p class="note">{escape(legend(collection.runs))}</p>']
    parts += [f'<div class="scroll">{as_html(table)}</div>' for table in tables]
    for picture in pictures:
        source = f"data:image/png;base64,{base64.b64encode(picture.files['png']).decode()}"
        parts.append(
            f'<h2>{picture.title}</h2><p class="note">{escape(picture.caption)}</p>'
            f'<img alt="{picture.title}" src="{source}">'
        )
    assumptions = dict.fromkeys(text for run in collection.runs for text in run.result.assumptions)
    skipped = [f"{item.path}: {item.reason}" for item in (*collection.unreadable_sweeps, *collection.skipped)]
    parts += [_list("What a certificate assumes", list(assumptions)), _list("Runs left out", skipped)]
    return "\n".join([*parts, "</body>\n</html>\n"])
