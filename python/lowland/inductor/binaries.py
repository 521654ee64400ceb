"""What Inductor gets when it compiles a kernel for one configuration."""

import contextlib
import functools
import sys
import threading
import types
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

import torch

from lowland._core import launcher
from lowland.inductor import references
from lowland.inductor.npu import runs_on_cpu
from lowland.jit import tracers
from lowland.jit.ahead import ASTSource, GPUTarget
from lowland.jit.compiled import CompiledKernel, Target
from lowland.jit.errors import CompileTimeAssertionFailure, PTXASError
from lowland.jit.function import JITFunction
from lowland.jit.options import Options
from lowland.jit.places import Place

_NAMELESS = torch.float8_e8m0fnu, torch.float4_e2m1fn_x2


class _Loads(threading.local):
    """Those that this thread has started for the graph that it is loading."""

    def __init__(self) -> None:
        self.pending: list[Future[None]] = []


_loads = _Loads()


class _Binary:
    """The part of upstream's CompiledKernel that Inductor's launchers use."""

    function = None
    launch: Callable[..., Any]

    def __init__(self, source: ASTSource, kernel: CompiledKernel) -> None:
        self.src, self.kernel = source, kernel
        self.name, self.hash, self.asm, self.metadata = kernel.name, kernel.hash, kernel.asm, kernel.metadata
        self.n_regs, self.n_spills = kernel.n_regs, kernel.n_spills

    def _init_handles(self) -> None:
        """A launch loads whatever it needs."""

    def launch_metadata(self, *values: Any) -> None:
        """Inductor asks while a launch hook is set. The launch itself calls the hooks."""

    def run(self, *values: Any) -> None:
        """The grid, then a stream, a function, two kinds of metadata and two hooks, then the kernel's arguments."""
        self.launch(*values[9:], grid=values[:3], warmup=False)


class _UsersBinary(_Binary):
    """Launches the user's own kernel, as a launch outside a graph would."""

    def __init__(self, source: ASTSource, function: JITFunction[Any], target: Target, options: dict[str, Any]) -> None:
        names = ("num_warps", "num_stages") if source.fn.has_configs else ()  # type: ignore[attr-defined]
        options = {name: options[name] for name in names if name not in function.arg_names}
        try:
            kernel = CompiledKernel(function, source.descriptions(), Options.read(options, function.debug), target)
        except CompileTimeAssertionFailure as error:
            raise PTXASError(str(error)) from error  # at which Inductor passes over the configuration
        super().__init__(source, kernel)
        written = source.fn.written  # type: ignore[attr-defined]
        written += {function.arg_names[index] for index in kernel.uses.written} - set(written)
        self.launch = functools.partial(function.run, **options)


class _Signature(launcher.Launcher):
    """Takes arguments as the types that Inductor has declared, whatever their values: one kernel serves all sizes."""

    def __init__(self, binary: "_GeneratedBinary") -> None:
        self.binary, self.pre_run_hooks = binary, []
        function = binary.src.fn
        self.__name__, self.arg_names = function.__name__, function.arg_names
        parameters = tuple(map(self._parameter, function.arg_names, binary.descriptions))
        self._declare(parameters, len(parameters))

    @staticmethod
    def _parameter(name: str, description: tuple[Any, ...]) -> tuple[str, object, int, int]:
        kind, detail, *rest = description
        flags = launcher.IS_CONSTEXPR if kind == launcher.CONSTANT else 0 if rest[0] else launcher.ANY_VALUE
        return sys.intern(name), launcher.ABSENT, flags, detail if kind == launcher.SCALAR else -1

    def _refuse_tracing(self, values: tuple[Any, ...]) -> None:
        tracers.refuse_tracing(self.__name__)

    def _do_compile(self, found: tuple[Any, ...], options: dict[str, Any], place: Place) -> CompiledKernel:
        kernel, declared = self.binary.loaded(), self.binary.descriptions
        for name, given, expected in zip(self.arg_names, found, declared, strict=True):
            if given[0] != expected[0]:
                raise TypeError(f"{self.__name__} was compiled for another kind of `{name}` than it is given")
        # Memory that is less aligned than Inductor has promised gets other code.
        kept = tuple(
            (*expected[:2], False, *expected[3:]) if expected[0] != launcher.CONSTANT and not given[2] else expected
            for given, expected in zip(found, declared, strict=True)
        )
        target = Target.at(place)._replace(npu=False)
        if (kept, target) != (declared, kernel.target):
            kernel = type(kernel)(kernel.function, kept, kernel.options, target)
            kernel._init_handles()
        return kernel


def _launch_on_bytes(launch: Callable[..., Any], *values: Any, **keywords: Any) -> None:
    """Inductor declares a tensor as bytes where Triton has no name for its dtype."""
    launch(
        *(each.view(torch.uint8) if getattr(each, "dtype", None) in _NAMELESS else each for each in values), **keywords
    )


class _GeneratedBinary(_Binary):
    """Inductor writes for upstream Triton, so its kernels get that dialect on every device."""

    def __init__(self, source: ASTSource, target: Target, options: dict[str, Any]) -> None:
        if not target.cuda_arch:
            source.attrs = {}  # alignment changes nothing on a CPU
        self.descriptions, self._lock = source.descriptions(), threading.Lock()
        kernel = source.fn.kernel_type(
            source.fn, self.descriptions, Options.read(options, None), target._replace(npu=False)
        )
        super().__init__(source, kernel)
        self.launch = _Signature(self).run
        if "*u8" in source.signature.values():
            self.launch = functools.partial(_launch_on_bytes, self.launch)

    def loaded(self) -> CompiledKernel:
        with self._lock:
            self.kernel._init_handles()
        return self.kernel

    def _init_handles(self) -> None:
        from torch._inductor.async_compile import AsyncCompile

        if isinstance(load := AsyncCompile.submit(self.loaded), Future):
            _loads.pending = [each for each in _loads.pending if not each.done()] + [load]


def _compile(source: ASTSource, target: GPUTarget, options: dict[str, Any]) -> _Binary:
    chosen = Target(target.backend == "npu", 0 if runs_on_cpu(target.backend) else int(target.arch))
    if function := references.referred_to_by(source.fn):
        return _UsersBinary(source, function, chosen, options)
    return _GeneratedBinary(source, chosen, options)


def _refuse_saving(*arguments: Any, **keywords: Any) -> None:
    raise NotImplementedError("AOTInductor and cpp_wrapper cannot launch kernels that lowland has compiled")


def compile_with_lowland(heuristics: Any) -> None:
    heuristics.CachingAutotuner.save_gpu_kernel = heuristics.CachingAutotuner.save_cpu_kernel = _refuse_saving
    heuristics.triton = types.SimpleNamespace(**vars(heuristics.triton) | {"compile": _compile})
    heuristics.StaticTritonCompileResult.can_statically_launch = staticmethod(lambda *arguments, **keywords: None)
    original = heuristics.user_autotune

    @functools.wraps(original)
    def user_autotune(configs: list[Any], *arguments: Any, **keywords: Any) -> Any:
        decorate = original(configs, *arguments, **keywords)

        def decorate_reference(reference: Any) -> Any:
            tuner = decorate(reference)
            reference.has_configs = bool(configs)
            # Compiling adds to this list, so that tuning runs on copies of whatever the kernel writes.
            reference.written = tuner.mutated_arg_names = list(tuner.mutated_arg_names)
            return tuner

        return decorate_reference

    heuristics.user_autotune = user_autotune


def load_in_threads(module: Any) -> None:
    """The slow step is the C compiler or NVRTC, which threads can wait for. Inductor's worker processes would take
    longer to import PyTorch than a model's kernels take to compile."""
    kind, original = module.AsyncCompile, module.AsyncCompile.wait

    @functools.wraps(original)
    def wait(self: Any, scope: dict[str, Any]) -> None:
        original(self, scope)
        while _loads.pending:
            _loads.pending.pop().exception()  # a launch tries again, and raises

    kind.wait = wait
    kind.use_process_pool = classmethod(lambda kind: False)
    kind.warm_pool = classmethod(lambda kind: None)


def load_while_generating(wrapper: Any) -> None:
    """The C compiler starts on each kernel as Inductor defines it, and works while Inductor writes the next. Loading
    the whole graph then finds the kernel's module in Inductor's cache."""
    original = wrapper.PythonWrapperCodegen.define_kernel

    @functools.wraps(original)
    def define_kernel(self: Any, kernel_name: str, kernel_body: str, *arguments: Any, **keywords: Any) -> Any:
        from torch._inductor import async_compile

        is_generated = kernel_body.startswith("async_compile.triton('triton_")
        if is_generated and async_compile.get_compile_threads() > 1:
            with contextlib.suppress(Exception):  # loading the graph tries again, and raises
                eval(kernel_body, {"async_compile": async_compile.AsyncCompile()})
        return original(self, kernel_name, kernel_body, *arguments, **keywords)

    wrapper.PythonWrapperCodegen.define_kernel = define_kernel
