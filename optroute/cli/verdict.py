"""A study's record in a few lines."""

from __future__ import annotations

from pathlib import Path
from typing import Any

from optroute.cli.output import changes_text, say, table, values_text
from optroute.measure.accuracy import accuracy_text
from optroute.measure.stats import Speedup

_MEANINGS = {
    "no-gain": "No route beat the default beyond noise, so the default is delivered.",
    "default-failed": "The default route failed, so the best eligible route is delivered and no speed-up is claimed.",
    "nothing-eligible": "No route passed, so nothing is delivered. `optroute show` lists the causes.",
}
_REFERENCES = {
    "onnxruntime": "ONNX Runtime",
    "onnxruntime-fp32": "an FP32 copy in ONNX Runtime",
    "user": "your references",
    "default": "the default route only",
}


def print_verdict(record: dict[str, Any], folder: Path) -> None:
    verdict, winner = record["verdict"], record["winner"]
    say(
        f"Verdict: {verdict}. {_MEANINGS.get(verdict) or _interval(record['speedup']) + ' against the default.'}",
        "bold",
    )
    if verdict == "no-gain" and (challenger := record["confirmation"]["challenger"]):
        say(f"The best finalist measured {_interval(challenger['speedup'])}.")
    if verdict == "faster":
        say(f"Default: {_metrics(record['default'])}")
    if winner:
        say(f"Delivered: {_metrics(winner)}")
        say(f"Route: {changes_text(winner['changes'])}")
    if verdict == "faster" and not record["route_credited"]:
        say("The gain is this file's: no second build has shown that the route brings it again.")
    if record["confirmation"]["kept_older_result"]:
        say("The older study's file was not beaten, so it stays.")
    if winner and winner["changes_numerics"]:
        say(f"These knobs can change the outputs: {', '.join(winner['changes_numerics'])}.")
    if winner and (accuracy := _accuracy(record)):
        say(f"Accuracy: {accuracy}.")
    if trtexec := (record.get("deploy") or {}).get("trtexec"):
        say(f"In trtexec: {trtexec}")
    for group, share in record["gains"].items():
        say(f"From {group}: {_interval(share['speedup'])}. Without: {_interval(share['without']['speedup'])}.")
    if record["front"]:
        say("The Pareto front, as the search measured it. `optroute finish --pick TRIAL` delivers another point.")
        rows = (
            (point["trial"], values_text(point["values"]), changes_text(point["changes"])) for point in record["front"]
        )
        table(("Trial", ", ".join(record["objective"]["goals"]), "Changes"), rows)
    if record["artifact"]:
        say(f"File: {folder / 'best' / record['artifact']['path']}")


def _accuracy(record: dict[str, Any]) -> str | None:
    source, report = record.get("accuracy", {}).get("reference"), record["winner"]["accuracy"]
    if source == "none":
        return "not checked"
    return f"{accuracy_text(report)}, compared with {_REFERENCES[source]}" if source and report else None


def _interval(speedup: dict[str, float]) -> str:
    return str(Speedup(**speedup))


def _metrics(contender: dict[str, Any]) -> str:
    unit = {"latency": " ms", "throughput": "/s", "energy": " J"} if "shapes" in contender["timing"] else {}
    figures = ((name, value) for name, value in contender["metrics"].items() if value is not None)
    return ", ".join(
        f"{name} {value:{',.0f' if abs(value) >= 1e4 else '.5g'}}{unit.get(name, '')}" for name, value in figures
    )
