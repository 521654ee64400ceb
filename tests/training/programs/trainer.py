"""Fine-tunes a model with transformers' Trainer. It names no device: the arguments are Trainer's own."""

import json
import sys

import torch
import transformers

model, *arguments = sys.argv[1:]
(options,) = transformers.HfArgumentParser(transformers.TrainingArguments).parse_args_into_dataclasses(arguments)
texts = torch.randint(101, (16, 12), generator=torch.Generator().manual_seed(0))
trainer = transformers.Trainer(
    transformers.AutoModelForCausalLM.from_pretrained(model),
    options,
    train_dataset=[{"input_ids": each, "labels": each} for each in texts],
)
trainer.train(options.resume_from_checkpoint)
losses = [each["loss"] for each in trainer.state.log_history if "loss" in each]
if trainer.is_world_process_zero():
    print("\n" + json.dumps({"device": trainer.model.device.type, "losses": losses}))
