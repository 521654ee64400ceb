"""`lowland run` and `lowland.activate()`, as seen from outside the process."""

import os
import signal
import subprocess
import sys

import pytest

from lowland.activation import COMPAT_FOLDER
from lowland.cli.run import without_isolation

RUN = [sys.executable, "-m", "lowland", "run"]
SHOW_PATH = "import sys; print(*sys.path, sep='\\n')"


@pytest.fixture(autouse=True)
def plain_shell(monkeypatch, tmp_path):
    inherited = [entry for entry in os.environ["PYTHONPATH"].split(os.pathsep) if entry != COMPAT_FOLDER]
    monkeypatch.setenv("PYTHONPATH", os.pathsep.join(inherited))
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def upstream_triton(monkeypatch, tmp_path):
    package = tmp_path / "site" / "triton"
    package.mkdir(parents=True)
    (package / "__init__.py").write_text("")
    monkeypatch.setenv("PYTHONPATH", str(package.parent), prepend=os.pathsep)
    return package


def output_of(*command, **options):
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, **options).stdout.splitlines()


def test_an_installed_program_runs_unless_a_file_has_its_name(monkeypatch, tmp_path):
    program = tmp_path / "bin" / "serve"
    program.parent.mkdir()
    program.write_text(f"#!{sys.executable}\nimport sys, triton; print(sys.argv[1:], triton.__file__)")
    program.chmod(0o755)
    monkeypatch.setenv("PATH", str(program.parent), prepend=os.pathsep)
    (tmp_path / "serve").mkdir()  # such as the program's checkout
    assert output_of(*RUN, "serve", "-I", "a b") == [f"['-I', 'a b'] {COMPAT_FOLDER}/triton/__init__.py"]
    (tmp_path / "serve" / "__main__.py").write_text("print('local')")
    assert output_of(*RUN, "serve") == ["local"]


def test_a_script_gets_its_arguments_and_input(tmp_path):
    (tmp_path / "script.py").write_text("import sys; print(__name__, __debug__, sys.argv, input())")
    assert output_of(*RUN, "-O", "script.py", "--help", "-I", "a b", input="typed") == [
        "__main__ False ['script.py', '--help', '-I', 'a b'] typed"
    ]


def test_a_module_runs_as_main():
    assert output_of(*RUN, "-m", "json.tool", input="[]") == ["[]"]


def test_the_exit_status_is_the_programs():
    assert subprocess.run([*RUN, "-c", "raise SystemExit(42)"]).returncode == 42


@pytest.mark.parametrize(("number", "status"), [(signal.SIGTERM, -signal.SIGTERM), (signal.SIGUSR1, 7)])
def test_signals_reach_the_program(number, status):
    program = "import os, signal, time; signal.signal(signal.SIGUSR1, lambda *_: os._exit(7)); print(); time.sleep(60)"
    with subprocess.Popen([*RUN, "-u", "-c", program], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(number)
        assert process.wait() == status


@pytest.mark.parametrize("start", [[*RUN, "-c", ""], [sys.executable, "-c", "import lowland; lowland.activate(); "]])
def test_children_inherit_the_names_ahead_of_the_users_path(start, upstream_triton):
    program = f"import subprocess, sys; subprocess.run([sys.executable, '-c', {SHOW_PATH!r}])"
    path = output_of(*start[:-1], start[-1] + program)
    assert path.index(COMPAT_FOLDER) < path.index(str(upstream_triton.parent))


def test_isolated_mode_hides_all_but_the_names(upstream_triton):
    path = output_of(*RUN, "-Ic", SHOW_PATH)
    assert path[0] == COMPAT_FOLDER
    assert str(upstream_triton.parent) not in path


@pytest.mark.parametrize(
    ("given", "kept", "isolated"),
    [
        ("-E x.py -E", "x.py -E", True),
        ("-uIm pytest -I", "-usPm pytest -I", True),
        ("-W error -X dev -E x.py", "-W error -X dev x.py", True),
        ("--check-hash-based-pycs never -E -", "--check-hash-based-pycs never -", True),
        ("-Wignore::ImportWarning -cE", "-Wignore::ImportWarning -cE", False),
        ("-m tool -I", "-m tool -I", False),
        ("--version", "--version", False),
        ("-- -E", "-- -E", False),
        ("-W", "-W", False),
    ],
)
def test_only_pythons_own_options_are_rewritten(given, kept, isolated):
    assert without_isolation(given.split()) == (kept.split(), isolated)


def test_importing_lowland_leaves_an_installed_triton_alone(upstream_triton):
    found = output_of(sys.executable, "-c", "import lowland, triton; print(triton.__file__)")
    assert found == [str(upstream_triton / "__init__.py")]


def test_the_names_win_over_an_installed_triton(upstream_triton):
    program = "import importlib.metadata, triton; print(triton.__file__, importlib.metadata.version('triton'))"
    assert output_of(*RUN, "-c", program) == [f"{COMPAT_FOLDER}/triton/__init__.py 3.9.0"]


def test_activating_too_late_is_refused_and_changes_nothing(upstream_triton):
    program = (
        f"import lowland, triton\ntry: lowland.activate()\nexcept RuntimeError as error: print(error)\n{SHOW_PATH}"
    )
    message, *path = output_of(sys.executable, "-c", program)
    assert f"already imported from {upstream_triton}" in message
    assert COMPAT_FOLDER not in path


def test_activating_after_pytorch_still_adds_the_device():
    program = "import torch, lowland; lowland.activate(); lowland.activate(); print(torch.ones(1).npu().device)"
    assert output_of(sys.executable, "-c", program) == ["npu:0"]
