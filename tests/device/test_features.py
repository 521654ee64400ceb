import copy
import io
import pickle

import pytest
import torch
import torch.nn.functional as F
from torch.testing import assert_close
from torch.utils.checkpoint import checkpoint

from lowland.device import backend, device_count, soc


def save_and_load(value, **options):
    file = io.BytesIO()
    torch.save(value, file)
    file.seek(0)
    return torch.load(file, **options)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, save_and_load])
def test_copies_keep_device_and_shared_storage(duplicate):
    whole = torch.arange(6.0, device="npu:2")
    new_whole, new_part = duplicate((whole, whole[2:4]))
    new_part += 10
    assert new_whole.device == whole.device
    assert new_whole.tolist() == [0, 1, 12, 13, 4, 5] and whole[2] == 2


def test_pickling_and_map_location():
    x = torch.randn(3, device="npu:1", requires_grad=True)
    assert_close(pickle.loads(pickle.dumps(x)), x)
    assert_close(save_and_load(x, map_location="cpu"), x.cpu())
    assert_close(save_and_load(x.cpu(), map_location="npu:3"), x.npu(3))


def test_storages():
    storage = torch.UntypedStorage(16, device="npu:1").fill_(1)
    assert storage.device == torch.device("npu:1")
    assert storage[4:8].tolist() == [1] * 4 and storage.cpu().tolist() == [1] * 16


def test_the_capability_is_the_variable(monkeypatch):
    monkeypatch.delenv("TORCH_NPU_DEVICE_CAPABILITY", raising=False)
    assert torch.npu.get_device_capability() is None
    monkeypatch.setenv("TORCH_NPU_DEVICE_CAPABILITY", "8.6")
    assert torch.npu.get_device_capability("npu:1") == (8, 6)


@pytest.mark.parametrize("reentrant", [False, True])
def test_checkpointing_replays_dropout(reentrant):
    x = torch.ones(256, device="npu:1", requires_grad=True)
    y = checkpoint(F.dropout, x, use_reentrant=reentrant)
    y.sum().backward()
    assert_close(x.grad, y.detach())


def test_pinned_memory_and_non_blocking_copies():
    data = torch.arange(1000.0)
    pinned = data.pin_memory()
    assert pinned.is_pinned() and torch.empty(3, pin_memory=True).is_pinned() and not data.is_pinned()
    back = pinned.npu(non_blocking=True).to("cpu", non_blocking=True)
    torch.npu.synchronize()
    assert_close(back, data)


def test_current_device():
    with torch.npu.device("npu:7"):
        assert torch.npu.current_device() == torch.accelerator.current_device_index() == 7
        assert torch.ones(1).npu().device.index == torch.ones(1, device="npu").device.index == 7
    assert torch.npu.current_device() == 0
    with pytest.raises(RuntimeError, match="no device npu:8"):
        torch.npu.set_device(8)


def test_streams_and_events_order_work():
    side, start, end = torch.npu.Stream(), torch.npu.Event(enable_timing=True), torch.npu.Event(enable_timing=True)
    x = torch.ones(512, 512, device="npu")
    side.wait_stream(torch.npu.current_stream())
    with torch.npu.stream(side):
        assert torch.npu.current_stream() == side != torch.npu.default_stream()
        if backend() == "cuda":
            assert torch.cuda.current_stream().cuda_stream == side.npu_stream != 0
            torch.cuda._sleep(20_000_000)
        start.record()
        y = x @ x
        x.record_stream(side)
        end.record()
    assert torch.npu.current_stream() == torch.npu.default_stream()
    torch.npu.current_stream().wait_event(end)
    assert y.min().item() == 512
    end.synchronize()
    assert isinstance(end, torch.npu.Event) and end.query() and start.elapsed_time(end) > 0


@pytest.mark.parametrize("listed, count", [("3", 1), ("0,2,5", 3), ("", 0), ("1,0", 0), (" 0, 1,\r", 2), ("-1", 0)])
def test_visible_devices(listed, count, monkeypatch):
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", listed)
    assert device_count() == count


@pytest.mark.parametrize("listed", ["0,1;2", "0,99", "all", "0-3", "0,,1"])
def test_a_list_of_devices_that_is_none_is_refused(listed, monkeypatch):
    monkeypatch.setenv("ASCEND_RT_VISIBLE_DEVICES", listed)
    with pytest.raises(ValueError, match="ASCEND_RT_VISIBLE_DEVICES"):
        device_count()


def test_the_reported_chip(monkeypatch):
    monkeypatch.delenv("LOWLAND_SOC", raising=False)
    assert torch.npu.get_device_name() == "Ascend910B3" and not soc().chosen
    monkeypatch.setenv("LOWLAND_SOC", "Ascend950")
    assert soc() == ("Ascend950PR_9579", 28, 56, torch.npu.get_soc_version(), True)
    monkeypatch.setenv("LOWLAND_SOC", "H100")
    with pytest.raises(ValueError, match="LOWLAND_SOC"):
        soc()


def test_moving_a_module_keeps_its_parameters():
    first, second = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    weight = second.weight = first.weight
    model = torch.nn.Sequential(first, second).npu()
    model(torch.ones(2, device="npu")).sum().backward()
    assert first.weight is second.weight is weight and weight.is_npu and weight.grad.is_npu
    assert model.cpu()[0].weight is weight and weight.is_cpu


def test_dlpack_shares_memory():
    x = torch.zeros(3, device="npu:1")
    torch.from_dlpack(x)[1:].add_(x[:1] + 1)
    assert x.tolist() == [0, 1, 1]


def test_legacy_tensor_types():
    x = torch.npu.IntTensor([1, 2]).type(torch.npu.HalfTensor)
    assert isinstance(x, torch.npu.HalfTensor) and not isinstance(x.cpu(), torch.npu.HalfTensor)
    assert x.tolist() == [1, 2]


def test_the_backward_pass_may_pin_memory():
    x, offloaded = torch.ones(2, device="npu", requires_grad=True), []
    x.register_hook(lambda gradient: offloaded.append(gradient.to("cpu", non_blocking=True)))
    x.register_hook(lambda gradient: offloaded.append(torch.empty_like(offloaded[0], pin_memory=True)))
    x.register_hook(lambda gradient: offloaded.append(torch.empty(2, pin_memory=True)))
    x.register_hook(lambda gradient: offloaded.append([tensor.is_pinned() for tensor in offloaded[1:]]))
    x.sum().backward()
    assert offloaded[-1] == [True, True]


def test_cann_describes_the_chip(monkeypatch):
    from tbe.common.platform import get_soc_spec, set_current_compile_soc_info

    monkeypatch.setattr("lowland.device.chip._chosen", None)
    monkeypatch.setenv("LOWLAND_SOC", "Ascend950")
    assert get_soc_spec("UB_SIZE") == 248 * 1024
    set_current_compile_soc_info("Ascend910_9391")
    assert (get_soc_spec("UB_SIZE"), get_soc_spec("VECTOR_CORE_CNT")) == (192 * 1024, 48)
    with pytest.raises(ValueError, match="the chip is 'Kirin'"):
        set_current_compile_soc_info("Kirin")
    with pytest.raises(NotImplementedError, match="L0A_SIZE"):
        get_soc_spec("L0A_SIZE")


def test_events_are_recognised_when_a_library_renames_the_class(monkeypatch):
    monkeypatch.setattr(torch, "Event", torch.npu.Event)
    assert isinstance(torch.Event(), torch.Event) and not isinstance(1, torch.Event)
