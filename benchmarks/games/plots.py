"""The paper's Figures 4 to 8."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from games.tables import THRESHOLDS
from trainings import COMPANIES

COLOURS = {"MR": "#555555", "GTG": "#e69f00", "WT": "#0072b2"}
MARKS = {"GTG": "s", "WT": "o"}
CURVES = {
    "iid": "Figure 4: MNIST, IID",
    "label skew": "Figure 5: MNIST, label skew",
    "hard hats": "Figure 6: hard hats",
}
SETS = {"v1": "Figure 7: v1, 80% hazardous", "v2": "Figure 8: v2, 35% hazardous"}
UTILITIES = {"f1": "the paper's F1", "ranking": "the default utility"}


def draw(paper: dict, cases: dict, folder: Path) -> None:
    """`cases` has the default method's errors on MNIST, which are drawn beside the paper's."""
    folder.mkdir(parents=True, exist_ok=True)
    _trade_offs(paper["curves"], cases).savefig(folder / "truncation.png", dpi=90)
    _values(paper["values"]).savefig(folder / "values.png", dpi=90)


def _trade_offs(curves: dict, cases: dict) -> Figure:
    figure = Figure((11, 9), layout="constrained")
    for row, (key, title) in zip(figure.subfigures(3), CURVES.items(), strict=True):
        row.suptitle(title)
        errors, costs, both = row.subplots(1, 3)
        for name, curve in curves[key].items():
            style = {"color": COLOURS[name], "marker": MARKS[name], "markersize": 3, "label": name}
            percent = 100 * np.array(curve["error"])
            errors.plot(THRESHOLDS, percent, **style)
            costs.plot(THRESHOLDS, curve["evaluations"], **style)
            both.plot(curve["evaluations"], percent, **style)
        if ours := cases.get(f"{key}, mlp"):
            both.plot([35, 50], [100 * ours["35"], 100 * ours["50"]], "k*-", label="interpolation")
        errors.set(xscale="log", yscale="log", xlabel="threshold", ylabel="error, %")
        costs.set(xscale="log", xlabel="threshold", ylabel="sub-models a round")
        both.set(yscale="log", xlabel="sub-models a round", ylabel="error, %")
        for axes in (errors, costs):
            axes.invert_xaxis()
        both.legend()
    return figure


def _values(values: dict) -> Figure:
    figure = Figure((9, 6), layout="constrained")
    for row, (utility, called) in zip(figure.subplots(2, 2), UTILITIES.items(), strict=True):
        for axes, (folder, title) in zip(row, SETS.items(), strict=True):
            for place, (name, each) in enumerate(values[f"{utility} {folder}"].items()):
                axes.bar(
                    np.arange(3) + (place - 1) / 4, each, 1 / 4, color=COLOURS[name], label=name
                )
            axes.axhline(0, color="black", linewidth=0.5)
            axes.set_xticks(range(3), COMPANIES)
            axes.set(title=f"{title}\nby {called}", ylabel="Shapley value, summed")
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=3)
    return figure
