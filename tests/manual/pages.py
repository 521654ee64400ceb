"""Finds the commands and programs in the README and in docs/."""

import re
from pathlib import Path

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
GUIDES = [page for page in PAGES if page.parent.name == "guide"]

_FENCED = re.compile(r"^```(\w*)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# After any variables: one of our scripts, a known program with an argument, or any program with an option.
_COMMAND = re.compile(r"(\w+=\S+ )*(scripts/\w|\.ci/run|(lowland|pip|apt|pytest|python3?) |\w[\w-]* --?\w)")

# These only look like commands: they name one that is given in full elsewhere, or they are data.
NOT_COMMANDS = {
    *("lowland run", "lowland check", "lowland explain", "python -m tools.conformance"),
    *("lowland check --soc", "lowland check --cuda", "lowland install", "scripts/test-serving"),
    *("kill -9", "gcc-13 -g", "lowland entry 1", "lowland KIND version 1"),
}


def labelled_blocks(page):
    return _FENCED.findall(page.read_text())


def file_name(block):
    """A block that starts with a comment such as `# add.py` is a file for the reader to save."""
    named = re.match(r"# ([\w/-]+\.\w+)\n", block)
    return named and named[1]


def blocks(page, language):
    return [text for label, text in labelled_blocks(page) if label == language and not file_name(text)]


def prose(page):
    return _FENCED.sub("", page.read_text())


def spans(page):
    """What the prose and the tables set as code."""
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


def lines_of(block):
    lines = (re.sub(r"(^|\s)#.*", "", line) for line in block.replace("\\\n", " ").splitlines())
    return tuple(" ".join(line.split()) for line in lines if line.strip())


def scripts(page):
    """Each is the commands of one block, without comments, or one command from the prose."""
    unlabelled = [lines for lines in map(lines_of, blocks(page, "")) if any(map(_COMMAND.match, lines))]
    inline = [(span,) for span in spans(page) if _COMMAND.match(span) and span not in NOT_COMMANDS]
    return [*map(lines_of, blocks(page, "sh")), *unlabelled, *inline]
