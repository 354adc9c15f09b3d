"""Applies one of gpudiag's own PyTorch settings, and keeps the program from undoing it."""

from __future__ import annotations

import re

import torch


def start(statement: str) -> None:
    exec(statement, {"torch": torch})
    if assignment := re.fullmatch(r"torch\.backends\.cudnn\.(\w+) = \w+", statement):
        name = assignment[1]
        value = getattr(torch.backends.cudnn, name)
        setattr(type(torch.backends.cudnn), name, property(lambda _: value, lambda _, __: None))
