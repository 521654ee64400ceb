"""A data-parallel loop for `accelerate launch`. It saves after two of its four steps, or starts from there."""

import json
import os
import sys

import torch


def problem():
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(6, 16), torch.nn.GELU(), torch.nn.Linear(16, 1))
    return model, torch.optim.AdamW(model.parameters(), 0.05), torch.randn(32, 7)


def loss_of(model, rows):
    return torch.nn.functional.mse_loss(model(rows[:, 1:]), rows[:, :1])


def main(checkpoint):
    import accelerate

    accelerator = accelerate.Accelerator()
    model, optimiser, rows = problem()
    model, optimiser, batches = accelerator.prepare(model, optimiser, torch.utils.data.DataLoader(rows, 4))
    if resumes := os.path.exists(checkpoint):
        accelerator.load_state(checkpoint)
        batches = accelerator.skip_first_batches(batches, 2)
    losses, draws = [], []
    for step, batch in enumerate(batches, 2 * resumes + 1):
        accelerator.backward(loss := loss_of(model, batch))
        optimiser.step()
        optimiser.zero_grad()
        losses.append(accelerator.reduce(loss.detach(), "mean").item())
        draws.append(torch.rand((), device=batch.device).item())
        if step == 2:
            accelerator.save_state(checkpoint)
    where = f"{accelerator.num_processes} {accelerator.device.type} {torch.distributed.get_backend()}"
    accelerator.print(json.dumps({"where": where, "losses": losses, "draws": draws}))
    accelerator.end_training()


if __name__ == "__main__":
    main(sys.argv[1])
