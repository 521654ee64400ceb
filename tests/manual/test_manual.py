"""The commands, programs, links and settings of the README and of docs/ hold."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md"))]

# A command runs as it is written, but for these changes, which keep it small and inside the test's folder.
SMALLER = {
    r"--memory 64GiB --disk \S+ --disk-size 1TiB --metrics 9090": "--memory 9MiB --disk kv --disk-size 9MiB --detach",
    r"bench kernels$": "bench kernels softmax --tokens 4 --rounds 1 --no-compile",
    r"patterns\.py": "patterns.py --rounds 1 --only 'rows sum 8'",
    r"generate\.py --prompt": "generate.py --model model --tokens 4 --prompt",
    r"soak\.py --minutes 60 --load 0\.1": "soak.py --help",
    r"benchmark\.py --processes 2": "benchmark.py --batch 2 --calls 2 --processes 2",
    r"chart\.py docs/limits\.svg": "chart.py --help",
    r"outside_kernels\.py .*": "outside_kernels.py --help",
}

# These need more around them, and the named file runs them so.
ELSEWHERE = {
    r"scripts/test": ".ci/run",
    r"scripts/quickstart": "tests/command/test_tools.py::test_the_quick_start_checks_and_times_a_kernel",
    r"cmake |export PKG_CONFIG_PATH|cc examples/c": "tests/c/install/check.sh",
    r"LOWLAND_TEST_SEEDS?=": "scripts/test",
    r"lowland run examples/quant_all_reduce": "tests/collective/test_operators.py::test_the_example",
    r".*examples/data_parallel": "tests/collective/test_training.py::test_torchrun_on_two_hosts",
    r".*generate\.py --ranks": "tests/llm/test_generate.py::test_ranks_share_the_model",
    r".*lowland conformance |A=": "tests/conformance/test_runner.py::test_each_known_suite_is_recognised_by_its_folder",
    r".*run_mutil_process": "tests/store/test_programs.py::test_the_memcache_example_verifies",
    r"lowland store demo": "tests/store/test_cluster.py::test_the_demonstration",
    r"lowland store serve .*--tls-ca": "tests/store/test_cluster_security.py::test_mutual_tls",
    r"lowland store (serve --etcd|drain|.*# every|.*# leaves)": "tests/store/test_cluster.py::test_hosts_join",
}

PROGRAM = """
import numpy, triton, triton.language as tl

@triton.jit
def fill(x):
    tl.store(x + tl.arange(0, 8), 1)

def test_fill():
    fill[(1,)](x := numpy.zeros(8, numpy.int32))
    assert x.all()

test_fill()
"""
ON_NPU = "import torch" + PROGRAM.replace("numpy.zeros(8, numpy.int32)", "torch.zeros(8, device='npu')")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def commands_of(page):
    lines = "".join(blocks(page, "sh")).replace("\\\n", " ").splitlines()
    lines = [line for line in lines if line and not line.startswith("#")]
    return [line for line in lines if not any(re.match(pattern, line) for pattern in ELSEWHERE)]


@pytest.fixture
def checkout(tmp_path):
    """Stands for a clone after scripts/quickstart, with the user's own files in it."""
    for name in ("examples", "bench"):
        (tmp_path / name).symlink_to(ROOT / name)
    for name in ("program.py", "script.py", "train.py", "tests/test_own.py", "path/to/test_file.py"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(ON_NPU if name.startswith("tests/") else PROGRAM)
    (tmp_path / ".venv/bin").mkdir(parents=True)
    (tmp_path / ".venv/bin/activate").touch()
    (tmp_path / ".venv/bin/lowland").write_text(f'#!/bin/sh\nexec {sys.executable} -m lowland "$@"\n')
    (tmp_path / ".venv/bin/lowland").chmod(0o755)
    return tmp_path


def run_in(checkout, script):
    environment = os.environ | {"PATH": f"{checkout}/.venv/bin:{os.environ['PATH']}", "TMPDIR": str(checkout)}
    environment.pop("LOWLAND_STORE", None)
    script = f"trap 'lowland store stop >/dev/null 2>&1 || true' EXIT\n{script}"
    with (checkout / "log").open("w") as log:  # a daemon would hold a pipe open
        done = subprocess.run(["bash", "-exc", script], cwd=checkout, env=environment, stdout=log, stderr=log)
    assert done.returncode == 0, (checkout / "log").read_text()


@pytest.mark.parametrize("page", [page for page in PAGES if commands_of(page)], ids=lambda page: page.stem)
def test_commands(page, checkout):
    script = "\n".join(commands_of(page))
    for pattern, smaller in SMALLER.items():
        script = re.sub(pattern, smaller, script, flags=re.MULTILINE)
    if "--model model" in script:
        pytest.importorskip("tests.llm.test_generate").save_model(checkout / "model", kv_heads=1)
    run_in(checkout, script)


def test_programs(checkout):
    """A page's blocks that start with an import, and those after them, make one program."""
    programs = ["\n".join(found) for page in PAGES if (found := blocks(page, "python"))]
    programs = [program for program in programs if program.startswith(("import ", "from "))]
    programs.sort(key=lambda program: "transfer_to_npu" in program)  # it changes PyTorch for those after it
    (checkout / "pages.py").write_text("def step(): ...\n" + "\n".join(programs))
    run_in(checkout, "lowland run pages.py")


@pytest.mark.parametrize("place", sorted(set(ELSEWHERE.values())))
def test_what_runs_elsewhere_is_there(place):
    file, _, name = place.partition("::")
    assert name in (ROOT / file).read_text()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_links(page):
    for file, anchor in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub(r"```.*?```|`.*?`", "", page.read_text(), flags=re.DOTALL)
    ):
        text = (page.parent / file if file else page).read_text()
        headings = [
            re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in re.findall(r"(?m)^#+ (.*)", text)
        ]
        assert not anchor or anchor in headings
    assert page.name == "README.md" or f"docs/{page.name}" in PAGES[0].read_text()


def test_every_setting_of_ours_is_listed():
    sources = [path for pattern in ("python/**/*.py", "src/**/*.c") for path in ROOT.glob(pattern)]
    used = {name for path in sources for name in re.findall(r'"(LOWLAND_[A-Z_]+)"', path.read_text())}
    assert used <= set(re.findall(r"LOWLAND_[A-Z_]+", (ROOT / "docs/settings.md").read_text()))
