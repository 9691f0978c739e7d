"""A study as tables, plots and one HTML page. Each function takes a study's folder or a `Result`."""

from optroute.report.table import trials_table

__all__ = ["trials_table"]
