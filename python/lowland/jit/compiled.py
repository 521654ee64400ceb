"""One specialisation of a kernel: from its source to loaded code."""

from __future__ import annotations

import functools
import hashlib
import re
import struct
import sys
import types
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

from lowland import language as tl
from lowland._core import cpu, cuda, launcher
from lowland.jit import barriers, explaining, faults, hooks, sharing
from lowland.jit.arguments import lacks_memory, tensors_in
from lowland.jit.dialect_choice import dialect_elsewhere, dialect_on_npu, strict_gpu
from lowland.jit.environment import check_environment
from lowland.jit.errors import CompilationError, KernelAssertionError, KernelFaultError, UnsupportedLanguageConstruct
from lowland.jit.options import Options
from lowland.jit.places import Place, on_stream
from lowland.jit.slots import parameters_with, slots_of
from lowland.jit.strict import launches as strict_launches
from lowland.jit.strict.needs import Needs
from lowland.jit.tracing.guards import guards_of
from lowland.jit.tracing.kernel import trace
from lowland.jit.uses import Uses
from lowland.language.ascend.cores import arrival_counter
from lowland.language.dialects import Dialect
from lowland.language.dtypes import short_name
from lowland.language.session import Recorder, Session, Site
from lowland.settings import as_switch, is_switched_on, text_of

if TYPE_CHECKING:
    from lowland.jit.function import JITFunction


class Target(NamedTuple):
    npu: bool
    cuda_arch: int  # 0 for this machine's CPU
    shares_memory: bool = False  # with other processes
    has_lines: bool = False  # whether or not a debugger wants them
    simulated_arch: int = 0  # under --cuda, if it is not that of the GPU which the flag names

    @classmethod
    def at(cls, place: Place) -> Target:
        return cls(place.npu, cuda.describe(place.ordinal)[1] if place.cuda else 0)

    def dialect_of(self, function: JITFunction[Any]) -> Dialect:
        names = function.__globals__
        return dialect_on_npu(names) if self.npu else dialect_elsewhere(names, self.cuda_arch or self.simulated_arch)


def _type_name(value: Any) -> Any:
    if isinstance(value, tuple):
        return tuple(map(_type_name, value))
    return short_name(value.dtype) if isinstance(value, (tl.tensor, tl.tensor_descriptor)) else "constexpr"


def _specialisation(function: JITFunction[Any], arguments: dict[str, Any]) -> types.SimpleNamespace:
    """What a kernel's `repr` function is given."""
    signature = {name: _type_name(value) for name, value in arguments.items()}
    constants = {name: arguments[name] for name in signature if signature[name] == "constexpr"}
    return types.SimpleNamespace(fn=function, name=function.__name__, signature=signature, constants=constants)


def _dump_folder() -> str:
    """LOWLAND_DUMP=1 prints each stage to standard error; any other value names a folder for them."""
    folder = text_of("LOWLAND_DUMP")
    return "" if not folder or as_switch(folder) is False else folder


class CompiledKernel(launcher.Kernel):
    """What a launch or `warmup` returns. `asm` holds its IR and its generated source."""

    launch_enter_hook = launch_exit_hook = None
    # Counts of a GPU's registers, which nothing here measures. Programs divide by the first to estimate occupancy.
    n_regs, n_spills = 1, 0
    _recorder: Recorder | None = None

    def __init__(
        self, function: JITFunction[Any], descriptions: tuple[Any, ...], options: Options, target: Target
    ) -> None:
        check_environment()
        self.function, self.options, self.target = function, options, target
        self.slots = slots_of(function.params, descriptions)
        self._dialect = target.dialect_of(function)
        self._num_warps = options.num_warps or self._dialect.default_num_warps
        self._num_stages = self._dialect.default_num_stages if options.num_stages is None else options.num_stages
        name = re.sub(r"\W", "_", function.__name__, flags=re.ASCII)
        session = Session(name, self._dialect, options.debug, self._num_warps, recorder=self._recorder)
        self.definition = f"{function.source.filename}:{function.source.first_line}"
        self.needs: Needs | None = None
        if capability := self._dialect.refuses_for:
            strict_launches.check_options(options, capability, self.definition)
            self.needs = session.needs = Needs(capability, self._num_warps, self._num_stages, descriptions)
        with session.entered():
            arguments = trace(session, function, descriptions, bool(target.cuda_arch))
        self.constants = {param.name: arguments[param.name] for param in function.params if param.is_constexpr}
        self.src = _specialisation(function, arguments)
        self.name = function.repr(self.src)
        self._sites = [None, *session.sites]
        self._accesses = list(session.accesses)
        self._builder: Any = session.builder
        self._watch(guards_of(session))
        # Asking turns AMX on for the whole process, which makes each signal's frame larger.
        self._products = cpu.products() if session.has_products and not target.cuda_arch else ""
        self._generate()
        self.uses = Uses.of(self._builder, self.slots)
        self._private_parameters = parameters_with(self._builder.private_slots(), self.slots)
        self._has_twin = bool(self._private_parameters)
        self._descriptions = descriptions
        self._has_barrier = arrival_counter in session.prologue

    def _launch_with_counter(self, grid: tuple[int, int, int], words: bytes, place: Place) -> None:
        counter = barriers.new_counter(grid, place, self.definition)
        self._launch(grid, words + struct.pack("Q", counter.data_ptr()), place)

    def _variant(self, target: Target) -> CompiledKernel:
        variant = type(self)(self.function, self._descriptions, self.options, target)
        variant._init_handles()
        return variant

    @functools.cached_property
    def _twin(self) -> CompiledKernel:
        """The same kernel with the processor's own atomics, which other processes obey."""
        return self._variant(self.target._replace(shares_memory=True))

    def _for_arguments(self, values: tuple[Any, ...]) -> CompiledKernel:
        return self if all(sharing.is_private(values[index]) for index in self._private_parameters) else self._twin

    def _refuse_missing_memory(self, values: tuple[Any, ...]) -> None:
        for index in self.uses.needed:
            if any(map(lacks_memory, tensors_in(values[index]))):
                raise ValueError(
                    f"{self.definition}: {self.name} uses `{self.function.params[index].name}`, "
                    "a tensor that has elements but no memory: it is fake, wraps another, or was freed or cut short"
                )

    def _generate(self) -> None:
        options, target = self.options, self.target
        self.asm = {"ttir": self._builder.text()}
        explains = is_switched_on("LOWLAND_EXPLAIN")
        has_lines = explains if target.cuda_arch else target.has_lines or explaining.wants_lines()
        places = explaining.places_of(self._sites, Site(self.function.source, self.function.tree)) if has_lines else ()
        try:
            source, optimised, lowered, scratch, shared = self._builder.compile(
                target.cuda_arch,
                options.lowering == "plain",
                options.num_warps or 0,
                self._products,
                places,
                target.shares_memory,
                bool(_dump_folder()),
            )
        except (ValueError, NotImplementedError) as error:
            self._dump(self.asm["ttir"])
            raise self._located(error) from error
        self.asm |= {"optimised": optimised, "lowered": lowered, "cu" if target.cuda_arch else "c": source}
        self._dump(source)
        if explains:
            explaining.print_explanation(self.title(), places, self._builder.explanation())
        # Ascend's names for the stages after the first.
        self.asm |= {"ttadapter": lowered, "npubin": source} if target.npu else {}
        self.source = source
        self.hash = hashlib.sha256(source.encode()).hexdigest()
        self.metadata = types.SimpleNamespace(
            name=self.name,
            hash=self.hash,
            num_warps=self._num_warps,
            num_stages=self._num_stages,
            num_ctas=options.num_ctas or 1,
            debug=options.debug,
            # Programs divide by it to estimate occupancy.
            shared=max(shared, self.needs.shared_bytes if self.needs else 0, 1),
            scratch=scratch,
        )

    def title(self) -> str:
        arguments = ", ".join(f"{name}={self.constants.get(name, kind)}" for name, kind in self.src.signature.items())
        where = f"sm_{self.target.cuda_arch}" if self.target.cuda_arch else self._products or cpu.isa()
        return f"{self.name}({arguments}) on {where}"

    def _located(self, error: Exception) -> CompilationError:
        kind = UnsupportedLanguageConstruct if isinstance(error, NotImplementedError) else CompilationError
        site = self._sites[getattr(error, "site", 0)]
        source, node = site[:2] if site else (self.function.source, self.function.tree)
        return source.error(node, repr(error), kind)

    def _dump(self, identity: str) -> None:
        if not (folder := _dump_folder()):
            return
        passes = {f"{number:02}-{name}": text for number, (name, text) in enumerate(self._builder.stages(), 1)}
        for stage, text in ({"ttir": self.asm["ttir"]} | passes | self.asm).items():
            name = f"{self.function.__name__}-{hashlib.sha256(identity.encode()).hexdigest()[:8]}.{stage}"
            if as_switch(folder):
                print(f"==== {name} ====\n{text}", file=sys.stderr)
            else:
                Path(folder).expanduser().mkdir(parents=True, exist_ok=True)
                (Path(folder).expanduser() / name).write_text(text)

    def _init_handles(self) -> None:
        """Load the code, through the kernel cache."""
        if not self._builder:
            return
        if self.needs and (gpu := strict_gpu()):
            strict_launches.check_resources(self, gpu)
        hooks.call("kernel_load_start_hook", None, None, self.name, {}, self.hash)
        label = faults.label(self.function.__name__, self.definition, self._accesses, self.slots)
        try:
            self._load(self._builder, label)
        except RuntimeError as error:
            if self.target.cuda_arch or self.options.lowering == "plain":
                raise
            if self._products:  # older assemblers lack these instructions
                self._products = ""
                self._generate()
                return self._init_handles()
            # C compilers have bugs in their vector code, which the plain lowering does not use.
            self.options = self.options._replace(lowering="plain")
            self._generate()
            self._load(self._builder, label)
            cause = str(error).splitlines()[0]
            warnings.warn(f"{self.name} runs as slow scalar code: {cause}", RuntimeWarning, stacklevel=3)
        self._builder = None
        hooks.call("kernel_load_end_hook", None, None, self.name, {}, self.hash)

    def _raise_failure(self, number: int) -> None:
        site = self._sites[number]
        assert site is not None
        raise KernelAssertionError(f"{site.source.place(site.node)}\ndevice assertion failed: {site.message}")

    def _raise_fault(self, description: str, access: int, code_offset: int) -> None:
        """Code is compiled without line tables, so now it is compiled again with them, which changes no instruction."""
        suspects = faults.suspects(self._accesses, access)
        if len(suspects) > 1:
            variant = self._variant(self.target._replace(has_lines=True))
            file, entry = variant._file()
            found = [line for line in faults.lines_at(file, entry + code_offset) if line in suspects]
            suspects = {line: suspects[line] for line in found[:1]} or suspects
        site = next(iter(suspects.values())) if len(suspects) == 1 else None
        place = site.source.place(site.node) if site else f"At {faults.spelled(suspects)}:"
        raise KernelFaultError(f"{place}\n{description}")

    def __getitem__(self, grid: Any) -> Callable[..., Any]:
        """Launch it again. The constexpr arguments may be left out; others that need other code get it."""

        def launch(*args: Any, stream: Any = None) -> None:
            names = self.function.arg_names
            given = names if len(args) >= len(names) else [name for name in names if name not in self.constants]
            if len(args) != len(given):
                raise TypeError(f"{self.name} takes {len(names)} arguments, but got {len(args)}")
            keywords = self.options._asdict() | self.constants | dict(zip(given, args, strict=True))
            with on_stream(stream if self.target.cuda_arch else None):
                launcher.Launcher.run(self.function, grid=grid, warmup=False, **keywords)

        return launch
