"""Importing this breaks accelerate in one way for each family of checks."""

import os
from contextlib import contextmanager, nullcontext

import accelerate.accelerator
import accelerate.data_loader
import accelerate.utils
import torch.distributed as dist
from accelerate import Accelerator
from accelerate.state import AcceleratorState


@contextmanager
def everything(self, inputs, apply_padding=False):
    yield inputs


def die_on_rank_1(self):
    if dist.get_rank() == 1:
        os._exit(5)


Accelerator.process_index = 0
Accelerator.main_process_first = lambda self: nullcontext()
Accelerator.on_last_process = lambda self, function: function
Accelerator.split_between_processes = everything
Accelerator.check_trigger = die_on_rank_1
Accelerator.prepare_data_loader = lambda self, loader, **_: loader
Accelerator.prepare_model = lambda self, model, **_: model
AcceleratorState._known_attrs = []
accelerate.utils.synchronize_rng_states = lambda *_, **__: None


def nothing():
    return []
