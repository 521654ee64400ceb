"""Ctrl-C for PyTorch's stores and for Gloo, which wait in C++ and do not look for signals."""

import functools
import importlib
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, TypeVar

Result = TypeVar("Result")

# What a call in flight gets after Ctrl-C. Most end by themselves in that time.
CTRL_C_GRACE_SECONDS = 0.2


def interruptibly(call: Callable[[], Result]) -> Result:
    """Make the call on a thread of its own. Ctrl-C leaves that behind, until the call times out or the process ends."""
    outcome: Future[Result] = Future()

    def run() -> None:
        try:
            outcome.set_result(call())
        except BaseException as error:
            outcome.set_exception(error)

    thread = threading.Thread(target=run, name="lowland-hccl-join", daemon=True)
    thread.start()
    try:
        return outcome.result()
    finally:
        thread.join(CTRL_C_GRACE_SECONDS)  # one that returns from C++ while Python shuts down aborts the process


def make_rendezvous_interruptible() -> None:
    """`init_process_group` waits for every rank to reach its TCP store before it calls a back end."""
    rendezvous: Any = importlib.import_module("torch.distributed.rendezvous")
    create = rendezvous._create_c10d_store

    @functools.wraps(create)
    def create_store(*arguments: Any, **keywords: Any) -> Any:
        return interruptibly(lambda: create(*arguments, **keywords))

    rendezvous._create_c10d_store = create_store
