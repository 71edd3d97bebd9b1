"""Which figures `pbb report` draws, and of which runs."""

from collections.abc import Callable, Sequence
from dataclasses import replace

from pbb_cli.errors import InputError
from pbb_cli.report.figures import draw_certificates, groups_to_draw
from pbb_cli.report.figures.ablation import ablation_of, draw_ablation
from pbb_cli.report.figures.canvas import MOST_GROUPS, MOST_ROWS, Picture
from pbb_cli.report.figures.curves import QUANTITIES, History, draw_curves
from pbb_cli.report.tables.columns import STAND_IN, Measure, all_measures, label_targets, stored_bound
from pbb_cli.report.tables.layout import Layout
from pbb_cli.runtime.monitor import Epoch
from pbb_cli.settings.validate import suggestion
from pbb_cli.store.collection import Skipped
from pbb_cli.store.run_folder import RunFolder

_MOST_SEEDS = 10


def draw(
    layout: Layout,
    history_of: Callable[[RunFolder], list[Epoch]],
    skipped: Sequence[Skipped] = (),
    more: Sequence[Measure] = (),
    *,
    against: Sequence[str] = (),
    panels: Sequence[str] = (),
) -> list[Picture]:
    """Return a figure along each key of `against`, and then the usual ones. `more` are the bounds of `--bounds`."""
    runs = layout.runs
    layout.names.require_known(
        [*label_targets(runs, more), STAND_IN.key, STAND_IN.title, *QUANTITIES, *QUANTITIES.values()]
    )
    groups = [replace(group, rows=group.rows[:MOST_ROWS]) for group in layout.groups[:MOST_GROUPS]]
    shown = replace(layout, groups=groups)
    histories = _histories(shown, history_of, skipped)
    bounds = [each for each in (STAND_IN, stored_bound(runs), *more) if each.values(runs)]
    measures = {
        each.key: each for each in (*all_measures(runs, more), STAND_IN) if each.values(runs) and against
    }
    curves = [
        key for key in QUANTITIES if any(each.points(key) for its in histories.values() for each in its)
    ]
    figures = groups_to_draw(shown)
    known = [*figures, *curves, *measures]
    for name in panels:
        if name not in known:
            raise InputError(
                f"These runs have no panel {name!r}.{suggestion(name, known)} They have {', '.join(known) or 'none'}."
                f"{'' if against else ' A column of the table can be a panel of --against KEY.'}"
            )
    picked, wanted = [measures[name] for name in dict.fromkeys(panels) if name in measures], panels or known
    ablations = {each.key: each for each in (ablation_of(layout, key, bounds, picked) for key in against)}
    pictures = [draw_ablation(each, layout) for each in ablations.values()]
    usual = [draw_certificates(name, shown, its, bounds) for name, its in figures.items() if name in wanted]
    usual += draw_curves(histories, layout.names, wanted)
    if groups != layout.groups:
        cut = f"Only the first {MOST_GROUPS} groups and {MOST_ROWS} rows are drawn."
        usual = [replace(each, caption=f"{each.caption} {cut}") for each in usual]
    return pictures + usual


def _histories(
    layout: Layout, history_of: Callable[[RunFolder], list[Epoch]], skipped: Sequence[Skipped]
) -> dict[str, list[History]]:
    found: dict[str, list[History]] = {}
    for group in layout.groups:
        found.setdefault(group.title, []).extend(
            History(layout.label(group, row), history_of(run.folder), run)
            for row in group.rows
            for run in row.runs[:_MOST_SEEDS]
        )
    folders = (RunFolder(each.path) for each in skipped)
    others = (History(str(each.path), history_of(each)) for each in folders if not each.finished)
    return found | {"Unfinished runs": [each for each in others if each.epochs][:MOST_ROWS]}
