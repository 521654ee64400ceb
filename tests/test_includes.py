"""The C sources depend one way: a folder includes only itself and the folders that it is listed as using."""

import os
import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[1]
SOURCES = ROOT / "src"

# The parts of src/, and the others that each may use.
PARTS = {
    "base": [],
    "compiler": ["base"],
    "collective": ["base"],
    "store": ["base"],
    "runtime": ["base", "compiler"],
    "torch": ["base", "compiler", "runtime", "collective"],
    "binding": ["base", "compiler", "runtime", "collective", "store", "torch"],
}
# Within these, each folder may use those before it. Files beside the folders come last.
LAYERS = {
    "compiler": ["ir", "analysis", "frontend", "passes", "target", "emit"],
    "store": ["protocol", "client", "engine", "cluster", "daemon"],
    "store/engine": ["system", "index", "disk", "cache", "session"],
}


def includes(folder):
    """Each source under the folder with each header of src/ that it includes, both relative to src/."""
    for path in sorted((SOURCES / folder).rglob("*")):
        if path.suffix not in (".c", ".h", ".cpp", ".cu", ".inc", ".def"):
            continue
        for name in re.findall(r'^\s*#\s*include\s*["<]([^">]+)', path.read_text(), re.MULTILINE):
            header = next((base / name for base in (path.parent, SOURCES) if (base / name).is_file()), None)
            if header:
                yield path.relative_to(SOURCES), Path(os.path.relpath(header, SOURCES))


def test_every_folder_has_its_place():
    for folder, listed in (("", PARTS), *LAYERS.items()):
        assert {path.name for path in (SOURCES / folder).iterdir() if path.is_dir()} == set(listed)


@pytest.mark.parametrize("part", PARTS)
def test_a_part_includes_only_the_parts_that_it_may_use(part):
    found = list(includes(part))
    allowed = [part, *PARTS[part]]
    assert found and [f"{path} includes {header}" for path, header in found if header.parts[0] not in allowed] == []


def test_only_the_shim_sees_pytorch():
    """What other parts take from the shim's folder must be free of it too."""
    files = {
        file for part in PARTS.keys() - {"torch"} for source, header in includes(part) for file in (source, header)
    }
    pytorch = re.compile(r"#\s*include\s*<(ATen|c10|torch)/")
    assert [file for file in files if pytorch.search((SOURCES / file).read_text())] == []


@pytest.mark.parametrize("folder", LAYERS)
def test_a_folder_includes_only_those_before_it(folder):
    def layer(path):
        first, *rest = path.relative_to(folder).parts
        return LAYERS[folder].index(first) if rest else len(LAYERS[folder])

    inner = [(path, header) for path, header in includes(folder) if header.is_relative_to(folder)]
    assert inner and [f"{path} includes {header}" for path, header in inner if layer(header) > layer(path)] == []
