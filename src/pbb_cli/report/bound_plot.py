"""The bounds as curves, against n or the KL."""

import io
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from pbb_cli.bounds.catalogue import Facts, compare


def plot_bounds(facts: Facts, names: Sequence[str], *, against: str, suffix: str) -> bytes:
    """Over two decades on each side of the given value, with everything else held."""
    centre = facts.n if against == "n" else max(facts["kl"], 1.0)
    points = np.geomspace(max(centre / 100, 8 if against == "n" else 0), min(centre * 100, 1e15), 40)
    varied = (
        replace(facts, n=round(x))
        if against == "n"
        else replace(facts, constants=facts.constants | {"kl": x})
        for x in points
    )
    curves = [compare(each, names).values for each in varied]
    figure = Figure(figsize=(8, 4.5), layout="constrained")
    panel = figure.subplots()
    for index, name in enumerate(names):
        style = ("-", "--", ":", "-.")[index % 4]
        panel.plot(points, [values.get(name, np.nan) for values in curves], style, label=name)
    panel.axhline(facts.q, color="grey", linewidth=0.8, label="empirical risk")
    panel.axvline(centre, color="grey", linewidth=0.5)
    held = f"KL = {facts.constants.get('kl', 0):g}" if against == "n" else f"n = {facts.n:,}"
    panel.set(
        xscale="log",
        xlabel="n" if against == "n" else "KL",
        ylabel="Upper limit on the risk",
        title=f"{held}, δ = {facts.delta:g}",
    )
    panel.set_ylim(bottom=0)
    panel.legend(fontsize=8, loc="upper left", bbox_to_anchor=(1, 1))
    content = io.BytesIO()
    figure.savefig(content, format=suffix, dpi=150)
    return content.getvalue()
