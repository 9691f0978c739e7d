import json

import pytest

from optroute import InputError

PRINT_ARGUMENTS = """["sh", "-c", 'printf "[%s]" "$@" > "$0"', "{artifact}", "{flags}"]"""


@pytest.mark.parametrize(
    ("table", "default", "arguments"),
    [
        ('values = [2, 0.5, "a"]\nflag = "-X{value}"', 2, {2: ["-X2"], 0.5: ["-X0.5"], "a": ["-Xa"]}),
        ('range = [1, 5]\nstep = 2\ndefault = 3\nflag = "-{value}"', 3, {1: ["-1"], 3: ["-3"], 5: ["-5"]}),
        ('flag = "-on"', False, {False: [], True: ["-on"]}),
        ('flag = ["-a", "-b"]\ndefault = true', True, {False: [], True: ["-a", "-b"]}),
        ('values = [true, false]\nflag = "-on"', True, {True: ["-on"], False: []}),
        ('default = false\nflag = "-x={value}"', False, {False: ["-x=false"], True: ["-x=true"]}),
        ('args = {true = "-fa", false = "-fno-a"}', False, {False: ["-fno-a"], True: ["-fa"]}),
        ('args = {plain = [], wide = ["-w", 8]}', "plain", {"plain": [], "wide": ["-w", "8"]}),
        ('args = {1 = [], 2 = "-two"}\ndefault = 2', "2", {"1": [], "2": ["-two"]}),
        ('values = [0, 4]\nflag = ["-n", "{value}"]\nargs = {0 = []}', 0, {0: [], 4: ["-n", "4"]}),
    ],
)
def test_each_kind_of_knob_gives_its_arguments(commands, table, default, arguments):
    knob = commands.read(f"[knobs.k]\n{table}").space["k"]
    assert (knob.default, type(knob.default)) == (default, type(default))
    assert {value: commands.flags(k=value) for value in knob.values} == arguments


@pytest.mark.parametrize("value", ["a b", "$(touch x); `id` *", "'\"\\", "{artifact}{flags}{value}{knobs.k}", "é\n"])
def test_a_value_stays_one_unchanged_argument(commands, value):
    build = PRINT_ARGUMENTS.replace('"{flags}"', '"{flags}", "<{knobs.k}>", "{other}"')
    commands.read(f'[knobs.k]\nvalues = [{json.dumps(value)}]\nflag = "{{value}}"', build).build()
    assert commands.artifact.read_text(encoding="utf-8") == f"[{value}][<{value}>][{{other}}]"


def test_knobs_set_variables_for_the_steps_that_they_reach(commands):
    commands.read(
        'env = {BASE = 100}\n[knobs.a]\nvalues = [1, 2]\nenv = "A"\nonly = "build"\n'
        '[knobs.b]\nvalues = [10, 20]\nenv = "B"\nonly = "run"',
        build="""["sh", "-c", 'echo $((BASE + A + B)) > "$0"', "{artifact}"]""",
        run='["sh", "-c", "echo $((BASE + A + B))"]',
    )
    assert commands.measure(a=2, b=20)["value"] == 120
    assert commands.artifact.read_text() == "102\n"


def test_builds_are_alike_only_if_artifact_run_arguments_and_environment_are(commands):
    knobs = {
        "idle": 'flag = "{value}"\nonly = "build"',
        "content": 'env = "CONTENT"\nonly = "build"',
        "beside": 'env = "BESIDE"\nonly = "build"',
        "argument": 'flag = "{value}"\nonly = "run"',
        "variable": 'env = "VARIABLE"',
    }
    commands.read(
        "".join(f"[knobs.{name}]\nvalues = [1, 2]\n{rest}\n" for name, rest in knobs.items()),
        build="""["sh", "-c", 'echo $CONTENT > "$0"; echo $BESIDE > "$0.so"', "{artifact}", "{flags}"]""",
        run='["{artifact}", "{flags}"]',
    )
    default = commands.build().fingerprint
    assert [name for name in knobs if commands.build(**{name: 2}).fingerprint == default] == ["idle"]


def test_a_flag_that_reaches_no_command_is_warned_of(commands):
    commands.read('[knobs.k]\nvalues = [1, 2]\nflag = "{value}"\nonly = "run"', PRINT_ARGUMENTS)
    assert "'k' changes nothing" in commands.warnings[0]


def test_a_changed_source_changes_the_identity(commands):
    def identity():
        return commands.read('sources = ["k.h"]', '["cp", "k.c", "{artifact}"]').setup.identity

    for name in ("k.c", "k.h"):
        (commands.folder / name).write_text("old")
    before = identity()
    for name in ("k.c", "k.h"):
        (commands.folder / name).write_text("new")
    assert {name for name, value in identity().items() if value != before[name]} == {"source k.c", "source k.h"}


@pytest.mark.parametrize(
    ("rest", "message"),
    [
        ('[knobs.k]\nflag = "-{value}"', "has no values"),
        ("[knobs.k]\nvalues = [1, 2]", "reaches no command"),
        ('[knobs.k]\nvalues = [1, 2]\nflag = "-x"', "same for every value"),
        ('[knobs.k]\nvalues = [1]\nrange = [1, 2]\nenv = "K"', "both values and a range"),
        ('[knobs.k]\nrange = [8, 1]\nenv = "K"', r"\[1, 8\]"),
        ('[knobs.k]\nrange = [0, 9000000000000]\nenv = "K"', "coarser step"),
        ('[knobs.k]\nrange = [1, 8]\nstep = 0\nenv = "K"', "knobs.k.step"),
        ('[knobs.k]\nvalues = [1]\nstep = 2\nenv = "K"', "no range"),
        ('[knobs.k]\nvalues = [1, 2]\ndefault = 3\nenv = "K"', "not among"),
        ('[knobs.k]\nvalues = [1, "1"]\nenv = "K"', "tell apart"),
        ('[knobs.k]\nvalues = ["\\u0000"]\nenv = "K"', "cannot be given"),
        ('[knobs.k]\nvalues = ["fast"]\nargs = {fats = []}', "Did you mean 'fast'"),
        ('[knobs.k]\nvalues = [1, 2]\nargs = {1 = "-a"}', "no arguments for 2"),
        ('[knobs.k]\nvalues = [1]\nenv = "A=B"', "environment variable"),
        ('[knobs.k]\nvalues = [1]\nflags = "-x"', "knobs.k.flags"),
        ('check = "make test"', "list of arguments"),
        ('check = ["sh", "-c", "cc {flags}"]', "one of its own"),
        ('check = ["test", "{knobs.k}"]', "no knob"),
        ('artifact = "../a"', "plain file name"),
        ('artifact = "record.json"', "plain file name"),
        ('sources = ["absent.h"]', "absent.h"),
        ('space = "gcc"', "go nowhere"),
        ('space = "clang"', "'gcc' or 'nvcc'"),
        ("numerics = true", "Add space"),
    ],
)
def test_a_bad_study_file_is_explained(commands, rest, message):
    with pytest.raises(InputError, match=message):
        commands.read(rest)
