"""What `verify` gives back."""

from __future__ import annotations

from dataclasses import dataclass, field

from optroute.measure.stats import Speedup


@dataclass(frozen=True)
class Finding:
    check: str
    """`files`, `loads`, `accuracy`, `limits` or `speed`."""
    passed: bool
    message: str


@dataclass
class Verification:
    """It is true if every check passed.

    Attributes:
        findings: One for each check that was made. Those that depend on a failed one are not.
        changes: What has changed since tuning, each with its value then and now. A change alone fails nothing.
        speedup: Over the default, as timed now. None unless the verdict was `faster`.
    """

    findings: list[Finding] = field(default_factory=list)
    changes: dict[str, tuple[object, object]] = field(default_factory=dict)
    speedup: Speedup | None = None

    @property
    def passed(self) -> bool:
        return all(finding.passed for finding in self.findings)

    def __bool__(self) -> bool:
        return self.passed
