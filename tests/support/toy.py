"""A synthetic compiler for command studies: a shell script whose behaviour is the value of its knob `mode`."""

import json

import psutil

BUILD = """
artifact=$1; shift
echo "$*" >> builds.log
case "$*" in
  *refuse*) echo "cannot compile that" >&2; exit 1;;
  *segfault*) kill -SEGV $$;;
  *hang*) sleep 600;;
  *flood*) yes;;
  *slowly*) sleep 1;;
esac
test -e broken && exit 1
echo "$*" | sed 's/ --idle=[a-z0-9]*//' > "$artifact"
"""
RUN = """
test -e broken && exit 1
grep -q abort "$1" && exit 3
awk -F'--cost=' '{print $2 + 0}' "$1"
"""
CHECK = '! grep -q wrong "$1"'


def toy_study(folder, study="", **knobs):
    """Write the study file. Each knob's first value is its default, and `cost` is what the run reports."""
    for name, script in {"build.sh": BUILD, "run.sh": RUN, "check.sh": CHECK}.items():
        (folder / name).write_text(script)
    tables = "".join(
        f"[knobs.{name}]\nvalues = {json.dumps(values)}\ndefault = {json.dumps(values[0])}\n"
        f'flag = "--{name}={{value}}"\n'
        for name, values in knobs.items()
    )
    (folder / "toy.toml").write_text(f"""
[study]
{study}
[command]
build = ["sh", "build.sh", "{{artifact}}", "{{flags}}"]
run = ["sh", "run.sh", "{{artifact}}"]
check = ["sh", "check.sh", "{{artifact}}"]
{tables}""")
    return folder / "toy.toml"


def builds(folder):
    """The flags of every build so far."""
    log = folder / "builds.log"
    return log.read_text().splitlines() if log.exists() else []


def hung(folder):
    """The live processes of hanging builds that work in the folder, or in a node's copy of it."""
    found = psutil.process_iter(["cmdline", "cwd"])
    return [p.pid for p in found if p.info["cmdline"] == ["sleep", "600"] and str(p.info["cwd"]).endswith(str(folder))]


def shell_study(folder, build="", run="", costs=range(9, 0, -1)):
    """A study of one knob, with these lines of shell in its build and its run. Both know `$cost`, the run's result."""
    (folder / "build.sh").write_text(f'cost=$2\necho $cost >> builds.log\n{build}\necho $cost > "$1"\n')
    (folder / "run.sh").write_text(f'read cost < "$1"\n{run}\necho $cost\n')
    (folder / "shell.toml").write_text(f"""
[study]
sampler = "random"
seed = 0
[command]
build = ["sh", "build.sh", "{{artifact}}", "{{flags}}"]
run = ["sh", "run.sh", "{{artifact}}"]
[knobs.cost]
values = {list(costs)}
default = {costs[0]}
flag = "{{value}}"
""")
    return folder / "shell.toml"
