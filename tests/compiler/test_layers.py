"""The compiler's folders depend one way."""

import re
from pathlib import Path

ORDER = ["ir", "analysis", "frontend", "passes", "target", "emit"]
ROOT = Path(__file__).parents[2] / "src" / "compiler"


def test_a_folder_includes_only_those_before_it():
    assert sorted(path.name for path in ROOT.iterdir() if path.is_dir()) == sorted(ORDER)
    for position, folder in enumerate(ORDER):
        for path in (ROOT / folder).rglob("*.[ch]"):
            assert set(re.findall(r'#include "compiler/([^/"]+)', path.read_text())) <= set(ORDER[: position + 1]), path
