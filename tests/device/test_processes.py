"""What can only be seen in a fresh process: importing, first use, forking."""


def test_importing_starts_nothing_and_children_may_fork(run_program):
    printed = run_program("""
        import multiprocessing, os, sys
        import lowland.device
        assert "torch" not in sys.modules
        import torch
        assert "torch_npu" in sys.modules
        os.environ["ASCEND_RT_VISIBLE_DEVICES"] = "2,3"
        torch.set_num_threads(1)
        torch.manual_seed(4)
        print(torch.npu.device_count(), torch.npu.is_available(), torch.npu.is_initialized(), flush=True)

        def train():
            torch.npu.set_device(1)
            x = torch.ones(2).pin_memory().npu().requires_grad_()
            x.square().sum().backward()
            assert x.grad.tolist() == [2, 2] and x.device.index == 1 and torch.npu.initial_seed() == 4

        def in_child():
            child = multiprocessing.get_context("fork").Process(target=train)
            child.start()
            child.join()
            assert child.exitcode == 0

        in_child()
        assert torch.empty(2, pin_memory=True).is_pinned()
        train()
        if lowland.device.backend() == "cpu":
            in_child()
        loader = torch.utils.data.DataLoader(range(4), num_workers=1, pin_memory=True, multiprocessing_context="fork")
        assert all(batch.is_pinned() for batch in loader)
    """)
    assert printed == "2 True False\n"


def test_activating_after_torch_was_imported(run_program):
    source = """
        import os, threading, torch, lowland
        threads = len(os.listdir("/proc/self/task"))
        lowland.activate()
        import torch_npu
        from torch_npu.npu.amp import autocast
        assert len(os.listdir("/proc/self/task")) == threads and not torch.cuda.is_initialized()
        try:
            torch.ones(1, device="npu")
        except ValueError as error:
            print(error)
        os.environ["LOWLAND_BACKEND"] = "cpu"
        print(torch.ones(1).npu(), torch_npu.npu is torch.npu)
    """
    assert run_program(source, plain=True, LOWLAND_BACKEND="tpu").splitlines() == [
        "LOWLAND_BACKEND is 'tpu'; expected 'cpu' or 'cuda'",
        "tensor([1.], device='npu:0') True",
    ]


def test_a_spawned_child_shares_a_tensor(run_program):
    source = """
        import lowland
        lowland.activate()
        import torch_npu, torch

        def add(rank, x):
            x += x.device.index
            torch.npu.synchronize()

        if __name__ == "__main__":
            x = torch.ones(2, device="npu:3")
            torch.multiprocessing.spawn(add, (x,))
            print(x.tolist())
    """
    assert run_program(source, plain=True) == "[4.0, 4.0]\n"


def test_overrides_hold_whether_they_come_before_first_use_or_after(run_program):
    """The operators are a composite, and two that some dtypes divert."""
    output = run_program(
        """
        import torch, torch_npu

        def override(value):
            library = torch.library.Library("aten", "IMPL")
            for name in ("add.Tensor", "sub.Tensor", "abs"):
                library.impl(name, lambda x, *others: torch.full_like(x, value), "PrivateUse1")
            return library

        def show():
            x = torch.tensor([-2.0], device="npu")
            print((x + x).item(), (x - x).item(), x.abs().item())

        override(5)._destroy()
        early = override(7)
        assert not torch.npu.is_initialized()
        show()
        early._destroy()
        show()
        late = override(9)
        show()
        """
    )
    assert output.splitlines() == ["7.0 7.0 7.0", "-4.0 0.0 2.0", "9.0 9.0 9.0"]


def test_the_latest_of_two_early_overrides_wins(run_program):
    output = run_program(
        """
        import torch, torch_npu

        first, second = torch.library.Library("aten", "IMPL"), torch.library.Library("aten", "IMPL")
        for library, name, value in ((first, "mul.Tensor", 1), (second, "add.Tensor", 2), (first, "add.Tensor", 3)):
            library.impl(name, lambda x, y, value=value: torch.full_like(x, value), "PrivateUse1", allow_override=True)
        x = torch.zeros(1, device="npu")
        print((x + x).item())
        """
    )
    assert output.split() == ["3.0"]


def test_synchronising_waits_before_any_tensor_is_made(run_program):
    source = """
        import torch, torch_npu, lowland.distributed

        lowland.distributed.synchronize = lambda: print("waited")
        torch.npu.synchronize()
    """
    assert run_program(source) == "waited\n"
