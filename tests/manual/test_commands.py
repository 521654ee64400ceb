"""Every command of the manual runs, from the page's own text."""

import re

import pytest

from . import needs, pages
from .rules import IN_CI, NEVER_RUN, RULES

CI = (pages.ROOT / ".ci/run").read_text()
SCRIPTS = {script: page for page in reversed(pages.PAGES) for script in pages.scripts(page)}
COMMANDS = {command for script in SCRIPTS for command in script}


def runs_here(command):
    return command not in IN_CI and command not in NEVER_RUN and not command.startswith("apt install ")


def is_in_a_block(script):
    return len(script) == 1 and any(script[0] in other for other in SCRIPTS if len(other) > 1)


def run(desk, command):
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
        output = desk.run(command, max((rule.status for rule in rules), default=0))
    if re.match(r"lowland store (stop|drain)", command):
        desk.await_exit()

    for rule in rules:
        assert re.search(rule.prints, output, re.MULTILINE), f"{command}\n{output}"
        if rule.then:
            desk.run(rule.then)


@pytest.mark.parametrize(
    "script",
    [script for script in SCRIPTS if any(map(runs_here, script)) and not is_in_a_block(script)],
    ids=lambda script: f"{SCRIPTS[script].stem}: {script[0][:60]}",
)
def test_commands(script, desk):
    for command in filter(runs_here, script):
        run(desk, command)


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
