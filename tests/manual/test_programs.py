"""The manual's blocks of Python run, and its C compiles."""

import re

from . import needs
from .pages import PAGES, ROOT, blocks

CLUSTER_PAGE = ROOT / "docs/reference/store-cluster.md"


def test_python(desk):
    """In one process, since PyTorch is slow to import."""
    programs = ["\n".join(blocks(page, "python")) for page in PAGES if page != CLUSTER_PAGE]
    programs.sort(key=lambda program: "transfer_to_npu" in program)  # it changes PyTorch for those after it
    text = re.sub(r"(?m)^\)\n(?!@|def )", ")\n@triton.jit\ndef decorated(x, n): ...\n", "\n".join(programs))
    desk.write({"pages.py": f"import triton, triton.language as tl\ndef step(): ...\n{text}"})
    desk.run("lowland run pages.py")


def test_python_on_a_cluster(desk):
    desk.serve(f"{needs.member(desk)} --rank 3 --socket {desk.folder}/other")
    desk.serve(needs.member(desk))
    start = "from lowland.store import Store\nstore, value = Store(), b'value'\n"
    desk.write({"page.py": start + "\n".join(blocks(CLUSTER_PAGE, "python"))})
    desk.run("lowland run page.py")


def test_c(desk):
    start = "#include <lowland/store.h>\n#include <stdio.h>\n"
    for_users = [page for page in PAGES if page.parent.name != "internals"]  # those pages quote lowland's own source
    for body in (body for page in for_users for body in blocks(page, "c")):
        function = f"int put(void *k, size_t k_bytes, void *v, size_t v_bytes) {{\n{body}return 0;\n}}\n"
        desk.write({"page.c": start + function})
        desk.run(f"cc -Wall -Werror -fsyntax-only -I '{ROOT}/include' page.c")
