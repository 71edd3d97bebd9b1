"""Copies the finished runs of `make reproduce` into `results/`, and rewrites the docs' generated tables."""

import json
import re
import shutil
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
sys.path.insert(0, str(ROOT))

from benchmarks.tables import as_markdown  # noqa: E402
from pbb_cli.report.best import pick_best, render_best  # noqa: E402
from pbb_cli.report.published import read_published  # noqa: E402
from pbb_cli.report.tables import render  # noqa: E402
from pbb_cli.store.collection import collect  # noqa: E402

REPRODUCE = Path("results/reproduce")


def copy_results() -> None:
    source = ROOT / "runs" / "reproduce"
    for run in collect([source]).runs if source.exists() else []:
        names = (run.result.config[group]["name"] for group in ("architecture", "prior", "objective"))
        target = ROOT / REPRODUCE / "-".join(names)
        target.mkdir(exist_ok=True)
        for file in ("result.json", "history.csv"):
            shutil.copyfile(run.folder.path / file, target / file)


def generated_pages() -> dict[Path, str]:
    """Each page as it should be. Only the text between its `generated` markers is replaced."""
    study = collect([ROOT / REPRODUCE])
    tables = render(study.runs, "md", read_published(ROOT / REPRODUCE / "study.csv"))
    best = render_best(pick_best(study, "zero_one"), "md").replace(f"{ROOT}/", "")
    benchmark = json.loads((ROOT / "results" / "benchmark.json").read_text(encoding="utf-8"))
    pages = {}
    for name, text in {"results": f"{tables}\n\n{best}", "performance": as_markdown(benchmark)}.items():
        page = ROOT / "docs" / f"{name}.md"
        before, _, after = re.split(r"<!-- /?generated -->", page.read_text(encoding="utf-8"))
        pages[page] = f"{before}<!-- generated -->\n{text}\n<!-- /generated -->{after}"
    return pages


if __name__ == "__main__":
    copy_results()
    for path, content in generated_pages().items():
        path.write_text(content, encoding="utf-8")
