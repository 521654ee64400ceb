"""`torch_npu.utils`: saving in the background, counting arithmetic, and binding threads."""

import functools
import io
import os
import tempfile
from concurrent.futures import Future, ThreadPoolExecutor
from typing import IO, Any, Self

import torch
from torch.utils.flop_counter import FlopCounterMode

_all_cores = os.sched_getaffinity(0)


@functools.cache
def _writer(process: int) -> ThreadPoolExecutor:
    """One thread keeps saves in order, and Python waits for it at exit. A forked child needs its own."""
    return ThreadPoolExecutor(1, "save_async")


def _replace(path: str, content: memoryview) -> None:
    """A reader sees the old checkpoint or the new one, and never a part."""
    with tempfile.TemporaryDirectory(dir=os.path.dirname(path)) as folder:
        with open(draft := os.path.join(folder, "draft"), "wb") as file:
            file.write(content)
        os.replace(draft, path)


def save_async(obj: object, f: str | os.PathLike[str] | IO[bytes], *options: Any, **keywords: Any) -> Future[None]:
    """`torch.save` of the values as they are now. Another thread writes them to a path, and logs a failure."""
    keywords.pop("model", None)  # by which Ascend holds the backward pass until the values are copied
    path = os.path.realpath(f) if isinstance(f, str | os.PathLike) else ""
    if not (os.path.isfile(path) or (os.path.isdir(os.path.dirname(path)) and not os.path.exists(path))):
        # The caller may close an open file at once, and should hear of a wrong path now.
        torch.save(obj, f, *options, **keywords)
        return _writer(os.getpid()).submit(lambda: None)
    torch.save(obj, content := io.BytesIO(), *options, **keywords)
    written = _writer(os.getpid()).submit(_replace, path, content.getbuffer())
    written.add_done_callback(Future.result)
    return written


class FlopsCounter:
    """Counts the operations of products, convolutions and attention between `start` and `stop`."""

    def __init__(self) -> None:
        self._mode: FlopCounterMode | None = None
        self._left_out = 0
        self._paused_at: int | None = None

    def start(self) -> None:
        if self._mode is None:
            self._mode = FlopCounterMode(display=False).__enter__()

    def stop(self) -> None:
        """This also forgets the counts."""
        if self._mode is not None:
            self._mode.__exit__(None, None, None)
        self._mode, self._left_out, self._paused_at = None, 0, None

    def pause(self) -> None:
        if self._paused_at is None:
            self._paused_at = self._total()

    def resume(self) -> None:
        self._left_out, self._paused_at = self._total() - self.get_flops()[0], None

    def get_flops(self) -> list[int]:
        """Without what ran during pauses, such as recomputation, and with it."""
        return [(self._total() if self._paused_at is None else self._paused_at) - self._left_out, self._total()]

    def _total(self) -> int:
        return self._mode.get_total_flops() if self._mode else 0

    def __enter__(self) -> Self:
        self.start()
        return self

    def __exit__(self, *exception: object) -> None:
        self.stop()


def set_thread_affinity(core_range: Any = None) -> None:
    """Binds this thread to the cores `[first, last]`, or to a list of such ranges. None leaves it as it is."""
    if core_range is None:
        return
    ranges = core_range if core_range and isinstance(core_range[0], list) else [core_range]
    if not all(len(each) == 2 and 0 <= each[0] <= each[1] for each in ranges):
        raise ValueError(f"core_range is {core_range}; expected [first, last], or a list of those")
    os.sched_setaffinity(0, {core for core in _all_cores for first, last in ranges if first <= core <= last})


def reset_thread_affinity() -> None:
    os.sched_setaffinity(0, _all_cores)
