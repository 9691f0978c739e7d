import typer

from optroute.api.doctor import examine
from optroute.cli.output import table


def command() -> None:
    """Check the installation, and say how to fix what does not work.

    The exit status is 1 if no model can be tuned, or if TensorRT and a GPU are there and do not work together.
    """
    findings = list(examine())
    rows = (
        (f.part, "ok" if f.works else "no", f"{f.detail.rstrip('.')}. {f.cure}" if f.cure else f.detail)
        for f in findings
    )
    table(("Part", "Works", "Detail"), rows)
    if any(finding.essential and not finding.works for finding in findings):
        raise typer.Exit(1)
