"""The links, paths and settings that the manual names are there."""

import re

import pytest

from lowland import variables

from .pages import PAGES, ROOT, prose, spans

each_page = pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)


def anchors(page):
    titles = re.findall(r"(?m)^#+ (.*)", prose(page))
    return [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]


@each_page
def test_links(page):
    for file, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`]*`", "", prose(page))):
        target = page.parent / file if file else page
        assert target.exists()
        assert not anchor or anchor in anchors(target)


@each_page
def test_paths(page):
    ours = re.compile(r"(cmake|docs|examples|include|python|scripts|src|tests|tools)/[\w./*-]*")
    assert [span for span in spans(page) if ours.fullmatch(span) and not any(ROOT.glob(span))] == []


def test_the_index_lists_every_page():
    index = ROOT / "docs/index.md"
    listed = {index.parent / file for file in re.findall(r"\]\(([^)#]*)", index.read_text())}
    assert listed == set(PAGES[1:]) - {index}


def test_the_settings_are_those_that_the_code_reads():
    name = r"(?:LOWLAND|TRITON|TORCH|PYTORCH_NPU|ASCEND|HCCL|MMC)_[A-Z0-9_]+"
    sources = [path for pattern in ("python/**/*.py", "src/**/*.c") for path in ROOT.glob(pattern)]
    sources.remove(ROOT / "python/lowland/variables.py")
    used = {found for path in sources for found in re.findall(f'"({name})"', path.read_text())}
    used.discard("ASCEND_PROFILER_OUTPUT")  # a folder
    assert used == {each for each in variables.NAMES if re.fullmatch(name, each)}
