"""Which device is PyTorch's accelerator, seen from fresh processes."""

import pytest
import torch

has_gpu = torch.cuda.device_count() > 0
without_gpu = pytest.mark.skipif(has_gpu, reason="there is a GPU")
with_gpu = pytest.mark.skipif(not has_gpu, reason="there is no GPU")

# Where there is none, the decision is still tested: the program makes lowland see one.
BESIDE_A_GPU = """
import lowland.device.autoload
lowland.device.autoload._machine_has_gpu = lambda: True
def show():
    print(str(torch.accelerator.current_accelerator()).startswith("np"), torch.npu.is_available())
"""


@without_gpu
@pytest.mark.parametrize("visible, count", [("0,1", 2), ("", 0)])
def test_without_a_gpu_npu_is_the_accelerator_from_the_start(run_program, visible, count):
    source = """
        import torch
        for module in (torch.accelerator, torch.npu):
            print(module.is_available(), module.device_count())
        print(torch.accelerator.current_accelerator(check_available=True), torch.npu.is_initialized())
    """
    printed = run_program(source, ASCEND_RT_VISIBLE_DEVICES=visible)
    assert printed.splitlines() == [f"{count > 0} {count}"] * 2 + [f"{'npu' if count else None} False"]


def test_a_program_for_the_cpu_keeps_its_results_and_may_fork(run_program):
    source = """
        import multiprocessing, os
        import torch, torch.distributed as dist

        def train():
            weight = torch.ones(3, requires_grad=True)
            optimiser = torch.optim.Adam([weight])
            (weight * torch.rand(3)).sum().backward()
            optimiser.step()
            return weight.grad.tolist()

        torch.set_num_threads(1)
        torch.manual_seed(0)
        print(train(), len(os.listdir("/proc/self/task")))
        child = multiprocessing.get_context("fork").Process(target=train)
        child.start()
        child.join()
        options = {"num_workers": 1, "pin_memory": True, "multiprocessing_context": "fork"}
        loader = torch.utils.data.DataLoader(range(4), batch_size=2, **options)
        print(child.exitcode, [batch.tolist() for batch in loader])
        for backend in ("gloo", None):
            dist.init_process_group(backend, store=dist.HashStore(), rank=0, world_size=1)
            dist.all_reduce(torch.ones(2))
            dist.barrier()
            dist.destroy_process_group()
    """
    hidden = {"CUDA_VISIBLE_DEVICES": "", "GLOO_SOCKET_IFNAME": "lo"}
    printed = [
        run_program(source, plain=plain, **hidden).splitlines()[:2] for plain in (False, True)
    ]  # Gloo prints too
    assert printed[0] == printed[1]


@with_gpu
def test_a_program_for_cuda_keeps_cuda(run_program):
    source = """
        import torch
        torch.manual_seed(0)
        x = torch.rand(3, device="cuda", requires_grad=True)
        with torch.cuda.stream(torch.cuda.Stream()):
            (x * x).sum().backward()
        torch.accelerator.synchronize()
        print(x.grad, torch.accelerator.current_accelerator(), hasattr(torch, "npu") and torch.npu.is_available())
    """
    assert run_program(source) == run_program(source, plain=True)


@with_gpu
def test_a_backward_pass_on_cuda_beside_npu_says_what_to_do():
    with pytest.raises(RuntimeError, match="one accelerator only"):
        (torch.ones(2, device="cuda", requires_grad=True) * 2).sum().backward()


@pytest.mark.parametrize(
    "asking", ["import torch_npu", "torch.npu.set_device(0)", "torch.nn.Linear(1, 1).npu()", "torch.ones(1).npu()"]
)
def test_beside_a_gpu_a_librarys_probe_does_not_ask_and_the_program_does(run_program, tmp_path, asking):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages/library.py").write_text("def probe():\n    import torch_npu\n")
    source = f"""
import sys, torch
sys.path.append({str(tmp_path / "site-packages")!r})
torch.cuda.is_available()
show()
import library
library.probe()
show()
{asking}
show()
print(torch.distributed.is_backend_available("hccl"), torch.ones(1, device="npu").tolist())
"""
    assert run_program(BESIDE_A_GPU + source).splitlines() == ["False False"] * 2 + ["True True", "True [1.0]"]


def test_beside_a_gpu_a_program_that_names_only_npu_asks(run_program):
    source = "import torch\nshow()\nprint(torch.ones(1, device='npu:1'))"
    assert run_program(BESIDE_A_GPU + source).splitlines() == ["True True", "tensor([1.], device='npu:1')"]


def test_beside_a_gpu_an_unknown_name_says_what_to_add(run_program):
    with pytest.raises(AssertionError, match="has not asked for the npu device. Add `import torch_npu`"):
        run_program(BESIDE_A_GPU + "import torch\ntorch.cuda.is_available()\ntorch.ones(1, device='npu')")
