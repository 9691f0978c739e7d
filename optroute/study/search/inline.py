"""The search of `minimize`: ask, call and tell, in the caller's own thread."""

from __future__ import annotations

from optroute.study.evaluator import Evaluator
from optroute.study.ledger import Ledger
from optroute.study.search.device_state import DeviceState
from optroute.study.search.proposer import Proposer
from optroute.study.search.task import Task, TaskRun
from optroute.study.search.trial_writer import TrialWriter


def search_inline(
    evaluator: Evaluator, proposer: Proposer, writer: TrialWriter, ledger: Ledger, has_default: bool
) -> None:
    device = DeviceState(evaluator.device)
    key = proposer.ask() if has_default else evaluator.space.default_key
    while key is not None:
        run = TaskRun(Task(key), device, evaluator, writer.claims)
        ledger.charge("idle")
        run.execute()
        ledger.charge("timing")
        writer.add(run)
        key = None if proposer.reason_to_stop() else proposer.ask()
