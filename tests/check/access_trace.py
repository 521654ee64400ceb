"""The truth about a kernel, found without the checker: the C compiler traces the plain lowering's memory accesses.

Its address sanitizer is told to call a function for each access, and the functions here only write down the address.
The tensors lie far apart in one large block, so a stray access is harmless and shows whose it is.
"""

import ast
import collections
import ctypes
import math
import mmap
import struct
import subprocess

import numpy as np
import torch
import triton

ZONE_BYTES, MOST_ACCESSES = 1 << 20, 1 << 20
SANITIZER = "-fsanitize=kernel-address --param=asan-instrumentation-with-call-threshold=0 --param=asan-stack=0"

# An access is noted before it happens, so what it left in memory is read when the next one is noted.
HOOKS = """
u64 *trace, count, low, high;
__attribute__((no_sanitize_address)) void note(u64 address) {
    if (count) trace[2 * count - 1] = *(u32 *)trace[2 * count - 2];
    if (address >= low && address < high) trace[2 * count++] = address;
}
#define HOOKS(size) \\
    __attribute__((no_sanitize_address)) void __asan_load##size##_noabort(u64 address) { note(address); } \\
    __attribute__((no_sanitize_address)) void __asan_store##size##_noabort(u64 address) { note(address); }
HOOKS(1) HOOKS(2) HOOKS(4) HOOKS(8) HOOKS(16)
"""

Access = collections.namedtuple("Access", "program line kind value")


def kind_of_access(statement):
    if not isinstance(statement, (ast.Expr, ast.Assign, ast.AugAssign)):
        return None
    names = [getattr(node.func, "attr", "") for node in ast.walk(statement) if isinstance(node, ast.Call)]
    kinds = [name.partition("_")[0] for name in names if name.startswith(("load", "store", "atomic"))]
    assert len(kinds) < 2
    return kinds[0] if kinds else None


def with_line_markers(source):
    """Before each access, the kernel stores that access's line through a new first parameter."""
    lines, kinds = source.splitlines(), {}
    for node in ast.walk(ast.parse(source)):
        if kind := kind_of_access(node):
            kinds[node.lineno] = kind
            lines[node.lineno - 1] = (
                f"{' ' * node.col_offset}tl.store(marker, {node.lineno}); {lines[node.lineno - 1].strip()}"
            )
        elif isinstance(node, ast.FunctionDef):
            lines[node.lineno - 1] = lines[node.lineno - 1].replace("(", "(marker, ", 1)
    return "\n".join(lines), kinds


def traced_library(kernel, tensors, numbers, folder):
    types = ["*i32", *("*fp32" if each.dtype == torch.float32 else "*i32" for each in tensors), *["i32"] * len(numbers)]
    source = triton.compiler.ASTSource(kernel, dict(zip(kernel.arg_names, types, strict=True)))
    compiled = triton.compile(source, triton.backends.compiler.GPUTarget("cpu", 0, 0), {"lowering": "plain"})
    path = folder / f"{compiled.hash}.so"
    command = [
        "gcc",
        "-xc",
        "-",
        "-O0",
        "-w",
        "-fwrapv",
        "-shared",
        "-fPIC",
        "-Wl,-Bsymbolic",
        *SANITIZER.split(),
        "-lm",
        "-o",
        path,
    ]
    subprocess.run(command, input=compiled.asm["c"] + HOOKS, text=True, check=True)
    return ctypes.CDLL(path), compiled.metadata.scratch


def find_truth(source, load_kernel, grid, tensors, numbers, folder):
    """The lines that leave their tensor, the pairs of lines that race, and the pairs that would with other values."""
    marked, kinds = with_line_markers(source)
    kernel = load_kernel(marked)
    library, scratch_bytes = traced_library(kernel, tensors, numbers, folder)
    block = np.frombuffer(mmap.mmap(-1, ZONE_BYTES * (len(tensors) + 1)), np.uint8)
    starts = [block.ctypes.data + zone * ZONE_BYTES + ZONE_BYTES // 2 for zone in range(len(tensors) + 1)]
    for start, tensor in zip(starts[1:], tensors, strict=True):
        ctypes.memmove(start, tensor.data_ptr(), tensor.nbytes)
    trace, scratch = np.zeros((MOST_ACCESSES, 2), np.uint64), np.zeros(scratch_bytes + 64, np.uint8)
    count = ctypes.c_uint64.in_dll(library, "count")
    for name, value in {
        "trace": trace.ctypes.data,
        "low": block.ctypes.data,
        "high": block.ctypes.data + block.size,
    }.items():
        ctypes.c_uint64.in_dll(library, name).value = value
    entry = library["kernel_" + kernel.__name__]
    entry.argtypes = [ctypes.c_char_p, ctypes.c_char_p, ctypes.c_int64, ctypes.c_int64, ctypes.c_void_p]
    arguments = struct.pack(f"{len(starts) + len(numbers)}q", *starts, *numbers)

    strays, by_address = set(), collections.defaultdict(list)
    for program in range(math.prod(grid)):
        count.value = 0
        entry(
            arguments, struct.pack("3i", *(*grid, 1, 1)[:3]), program, program + 1, -(-scratch.ctypes.data // 64) * 64
        )
        library.note(ctypes.c_uint64(0))
        for address, value in trace[: count.value].tolist():
            zone = (address - block.ctypes.data) // ZONE_BYTES
            if not zone:
                line = value
            elif 0 <= address - starts[zone] < tensors[zone - 1].nbytes:
                by_address[address].append(Access(program, line, kinds[line], value))
            else:
                strays.add(line)

    races, meetings = set(), set()
    for accesses in by_address.values():
        for first in {each for each in accesses if each.kind == "store"}:
            for second in {each for each in accesses if each.program != first.program}:
                meetings.add(frozenset((first.line, second.line)))
                if second.kind != "store" or second.value != first.value:
                    races.add(frozenset((first.line, second.line)))
    return strays, races, meetings
