"""The portable source, built for 64-bit Arm and run under QEMU, where products use NEON's multiply-add."""

import math
import shutil
import subprocess

import pytest
import torch
import triton

from lowland._core import cpu
from lowland.jit.compiled import CompiledKernel

from .test_products import DTYPES, SEEDS, product, random_product

pytestmark = pytest.mark.skipif(
    not (shutil.which("aarch64-linux-gnu-gcc") and shutil.which("qemu-aarch64")),
    reason="needs gcc-aarch64-linux-gnu and qemu-user",
)

# Reads the tensors from standard input, runs the whole grid, and writes them back.
MAIN = """
long read(int, void *, long), write(int, void *, long);
static char memory[{size}] __attribute__((aligned(64))), scratch[{scratch}] __attribute__((aligned(64)));
int main(void) {{
    for (long got = 0; got < sizeof memory;) got += read(0, memory + got, sizeof memory - got);
    u32 failed = kernel_product((u64[]){{{slots}}}, (i32[]){{{grid[0]}, {grid[1]}, 1}}, 0, {programs}, scratch);
    return failed || write(1, memory, sizeof memory) != sizeof memory;
}}
"""


def storage_bytes(tensor):
    raw = torch.empty(0, dtype=torch.uint8).set_(tensor.untyped_storage()).numpy().tobytes()
    return raw + bytes(-len(raw) % 64)


@pytest.mark.parametrize("seed", SEEDS[::2])
def test_products(seed, tmp_path, monkeypatch):
    monkeypatch.setenv("LOWLAND_ISA", "portable")
    monkeypatch.setattr(cpu, "products", lambda: "neon")
    monkeypatch.setattr(CompiledKernel, "_init_handles", lambda self: None)  # it cannot be loaded here
    grid, arguments, expected = random_product(seed, [torch.float32, *DTYPES], [5, 16, 23, 40])
    compiled = triton.jit(product).warmup(*arguments, grid=grid)
    memory, slots = b"", []
    for tensor in arguments[:3]:
        slots.append(f"(u64)memory + {len(memory)}")
        memory += storage_bytes(tensor)
    slots += map(str, arguments[3:-2])
    shift = 31 + (arguments[3] - 1).bit_length()  # a launch adds two slots for groups, and the reciprocal for `% m`
    slots += ["0", "0", f"{-(-(1 << shift) // arguments[3]) | shift << 32}ULL"]
    sizes = {"size": len(memory), "scratch": compiled.metadata.scratch, "programs": math.prod(grid)}
    (tmp_path / "main.c").write_text(compiled.source + MAIN.format(slots=", ".join(slots), grid=grid, **sizes))
    flags = "-O1 -w -static -fwrapv -fno-strict-aliasing -ffp-contract=off -save-temps main.c -o main".split()
    subprocess.run(["aarch64-linux-gnu-gcc", *flags], cwd=tmp_path, check=True)
    after = subprocess.check_output(["qemu-aarch64", tmp_path / "main"], input=memory)
    assert torch.equal(torch.frombuffer(bytearray(after[: expected.nbytes]), dtype=expected.dtype), expected.flatten())
    assert ("fmla" in (tmp_path / "main.s").read_text()) == expected.is_floating_point()
