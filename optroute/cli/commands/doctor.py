import typer

from optroute.api.doctor import examine
from optroute.cli.output import table


def command() -> None:
    """Check the installation, and say how to fix what does not work.

    The exit status is 1 if no model can be tuned, or if TensorRT and a GPU are there and do not work together.
    """
    diagnoses = list(examine())
    rows = (
        (d.component, "ok" if d.works else "no", f"{d.detail.rstrip('.')}. {d.cure}" if d.cure else d.detail)
        for d in diagnoses
    )
    table(("Part", "Works", "Detail"), rows)
    if any(diagnosis.essential and not diagnosis.works for diagnosis in diagnoses):
        raise typer.Exit(1)
