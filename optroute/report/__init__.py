"""A study as a table, plots and one HTML page.

Each function takes a study's folder or a `Result`. A plot is a Matplotlib figure, which shows in a notebook.
"""

from optroute.report.layers import plot_layers
from optroute.report.precision import plot_precision
from optroute.report.result_plots import plot_accuracy, plot_distributions, plot_shapes
from optroute.report.search_plots import plot_budget, plot_failures, plot_front, plot_knobs, plot_progress
from optroute.report.serving import plot_serving
from optroute.report.table import trials_table
from optroute.report.writing import write_report

__all__ = [
    "plot_accuracy",
    "plot_budget",
    "plot_distributions",
    "plot_failures",
    "plot_front",
    "plot_knobs",
    "plot_layers",
    "plot_precision",
    "plot_progress",
    "plot_serving",
    "plot_shapes",
    "trials_table",
    "write_report",
]
