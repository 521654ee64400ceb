"""The links, paths and settings that the manual names are there."""

import re

import pytest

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
    ours = re.compile(r"(bench|cmake|docs|examples|include|python|scripts|src|tests)/[\w./*-]*")
    assert [span for span in spans(page) if ours.fullmatch(span) and not any(ROOT.glob(span))] == []


def test_the_readme_lists_every_page():
    assert [page.name for page in PAGES[1:] if f"docs/{page.name}" not in PAGES[0].read_text()] == []


def test_every_setting_of_ours_is_listed():
    sources = [path for pattern in ("python/**/*.py", "src/**/*.c") for path in ROOT.glob(pattern)]
    used = {name for path in sources for name in re.findall(r'"(LOWLAND_[A-Z_]+)"', path.read_text())}
    assert used <= set(re.findall(r"LOWLAND_[A-Z_]+", (ROOT / "docs/settings.md").read_text()))
