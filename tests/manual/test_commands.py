"""Every command of the manual runs, from the page's own text."""

import itertools
import re

import pytest

from . import needs, pages
from .rules import IN_CI, NEVER_RUN, RULES

CI = (pages.ROOT / ".ci/run").read_text()
SCRIPTS = {script: page for page in reversed(pages.PAGES) for script in pages.scripts(page)}
COMMANDS = {command for script in SCRIPTS for command in script}


def runs_here(command):
    return command not in IN_CI and command not in NEVER_RUN and not command.startswith("apt install ")


def runs_elsewhere(script):
    """As part of a longer block, as a step of a guide, or with the README's kernel."""
    in_a_block = len(script) == 1 and any(script[0] in other for other in SCRIPTS if len(other) > 1)
    return (
        in_a_block
        or "add.py" in script[0]
        or any(script in map(pages.lines_of, pages.blocks(page, "sh")) for page in pages.GUIDES)
    )


def run(desk, command, status=0):
    rules = [rule for rule in RULES if re.search(rule.pattern, command)]
    for rule in rules:
        for need in rule.needs:
            desk.provide(need)
        for large, small in rule.swaps.items():
            command, count = re.subn(large, small.format(**desk.ports), command)
            assert count, f"{command} has lost {large}"
        command = f"{command} {rule.more}".strip()

    if re.match(r"lowland store (status|stop|drain)", command) and not desk.is_serving():
        desk.serve(needs.member(desk) if "drain" in command else "lowland store serve --memory 9MiB")
    if re.match(r"lowland store (serve|meta-service)", command):
        output = desk.serve(command)
    else:
        output = desk.run(command, max((rule.status for rule in rules), default=0) or status)
    if re.match(r"lowland store (stop|drain)", command):
        desk.await_exit()

    for rule in rules:
        assert re.search(rule.prints, output, re.MULTILINE), f"{command}\n{output}"
        if rule.then:
            desk.run(rule.then)
    return output


@pytest.mark.parametrize(
    "script",
    [script for script in SCRIPTS if any(map(runs_here, script)) and not runs_elsewhere(script)],
    ids=lambda script: f"{SCRIPTS[script].stem}: {script[0][:60]}",
)
def test_commands(script, desk):
    for command in filter(runs_here, script):
        run(desk, command)


def shows(output, shown):
    """Each line that the page shows is there, in order. `...` stands for any text."""
    lines = (".*".join(map(re.escape, line.strip().split("..."))) for line in shown.splitlines())
    return re.search("(?s:.*?)".join(lines), output)


def follow(blocks, desk):
    """In order, at one desk. A `console` block shows what the commands before it print."""
    for (label, text), (next_label, next_text) in itertools.pairwise([*blocks, ("", "")]):
        if name := pages.file_name(text):
            desk.write({name: text})
        elif label == "sh" and (commands := list(filter(runs_here, pages.lines_of(text)))):
            shown = next_text if next_label == "console" else ""
            output = "".join(run(desk, command, status=int(": error: " in shown)) for command in commands)
            assert shows(output, shown), output


@pytest.mark.parametrize("page", pages.GUIDES, ids=lambda page: page.stem)
def test_following_a_guide(page, desk):
    follow(pages.labelled_blocks(page), desk)


def test_the_readmes_kernel(desk):
    """Its other blocks install things, so it is not followed as a guide is."""
    follow([block for block in pages.labelled_blocks(pages.PAGES[0]) if re.search(r"add\.py|^tensor", block[1])], desk)


@pytest.mark.parametrize("command", sorted(COMMANDS & IN_CI.keys()))
def test_ci_runs_the_scripts(command):
    assert re.search(rf"^[^#\n]*{IN_CI[command]}( >.*)?$", CI, re.MULTILINE)


@pytest.mark.parametrize("command", sorted(command for command in COMMANDS if command.startswith("apt install ")))
def test_ci_installs_the_packages(command):
    setup = (pages.ROOT / "scripts/setup").read_text().replace("$name", "python3")
    assert set(command.split()[2:]) <= set(re.findall(r"[\w.+-]+", CI + setup))


def test_no_rule_has_outlived_its_command():
    assert [rule.pattern for rule in RULES if not any(re.search(rule.pattern, each) for each in COMMANDS)] == []
    assert IN_CI.keys() | NEVER_RUN.keys() <= COMMANDS
