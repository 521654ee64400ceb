"""Sends and receives. They are not queued with a group's collectives, and go on beside them."""

import contextlib
import threading
import time
from collections.abc import Callable

import torch
from torch import Tensor

from lowland.distributed.tensors import carrier
from lowland.distributed.transports.interface import Request, Transport
from lowland.memory import check_memory

_POLL_SECONDS = 0.001


class Message:
    """What a handle of src/torch/backend.cpp asks. `tensor` is on the host or a GPU, in any strides."""

    def __init__(self, transport: Transport, is_send: bool, tensor: Tensor, peer: int, tag: int) -> None:
        self.is_send, self._dense = is_send, tensor
        if not (tensor.is_cpu and tensor.is_contiguous()) or tensor.is_neg() or tensor.is_conj():
            self._dense = torch.empty(tensor.shape, dtype=tensor.dtype, device="cpu")
            if is_send:
                self._dense.copy_(tensor)
        self._unfilled = None if is_send or self._dense is tensor else tensor
        self._filling = threading.Lock()
        flat = self._dense.as_strided((tensor.numel(),), (1,)).view(carrier(tensor.dtype))
        self._request: Request = transport.start_message(is_send, flat, peer, tag)

    def wait(self, timeout: float = 0) -> bool:
        """False if the timeout comes first. 0 is none."""
        deadline = time.monotonic() + timeout
        while timeout > 0 and not self.is_completed():
            if time.monotonic() >= deadline:
                return False
            time.sleep(_POLL_SECONDS)
        self._request.wait()
        with self._filling:
            if self._unfilled is not None:
                check_memory("a tensor of a call in flight", self._unfilled)
                with torch.inference_mode():  # the caller may have been in it, on another thread
                    self._unfilled.copy_(self._dense)
                self._unfilled = None
        return True

    def is_completed(self) -> bool:
        with contextlib.suppress(RuntimeError):
            return self._request.test() and self.wait()
        return True

    def has_failed(self) -> bool:
        with contextlib.suppress(RuntimeError):
            self._request.test()
            return False
        return True

    def call_when_done(self, function: Callable[[str], None]) -> None:
        """It gets the error's text, which is empty if there is none."""

        def wait_and_call() -> None:
            try:
                self.wait()
            except RuntimeError as error:
                return function(str(error))
            function("")

        if self.is_completed():
            return wait_and_call()
        threading.Thread(target=wait_and_call, name="lowland-hccl-message", daemon=True).start()


class Messages:
    """Those in flight. A program may drop both the handle and the buffer of one."""

    def __init__(self) -> None:
        self._messages: dict[Message, None] = {}
        self._prune_at = 1

    def add(self, message: Message) -> None:
        if len(self._messages) >= self._prune_at:
            self.forget_delivered()
            self._prune_at = 2 * len(self._messages) + 1
        self._messages[message] = None

    def wait(self) -> None:
        for message in self._messages.copy():
            try:
                message.wait()
            finally:
                if message.is_completed():
                    self._messages.pop(message, None)

    def forget_delivered(self) -> None:
        for message in self._messages.copy():
            if message.is_completed():
                self._messages.pop(message, None)

    def has_unsent(self) -> bool:
        return any(message.is_send and not message.is_completed() for message in self._messages.copy())
