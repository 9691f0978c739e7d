import typer

from optroute.api.doctor import examine
from optroute.cli.output import table


def command() -> None:
    """Say what is installed, what works and how to mend the rest."""
    findings = list(examine())
    rows = (
        (f.part, "ok" if f.works else "no", f"{f.detail.rstrip('.')}. {f.cure}" if f.cure else f.detail)
        for f in findings
    )
    table(("Part", "Works", "Detail"), rows)
    if any(finding.essential and not finding.works for finding in findings):
        raise typer.Exit(1)
