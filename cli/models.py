"""Opening the model that a command names."""

from argparse import Namespace
from dataclasses import replace
from typing import Any

from convchain.compiler.interface import Model, Shape, model_inputs
from convchain.hdl.errors import InputError
from convchain.sim.session import Session, default_config

from .options import given_settings


def input_shapes(model: Model, arguments: Namespace) -> dict[str, Shape]:
    names, shapes = [item.name for item in model_inputs(model)], arguments.input_shape
    if shapes and len(shapes) != len(names):
        raise InputError(f"give --input-shape once for each of the model's inputs: {names}")
    return dict(zip(names, shapes, strict=False))


def open_session(model: Model, arguments: Namespace, **options: Any) -> Session:
    stored = default_config(model, options.get("board"))
    return Session(
        model,
        replace(stored, **given_settings(arguments)),
        input_shapes=input_shapes(model, arguments),
        batch=arguments.batch,
        groups=arguments.groups,
        video=arguments.video,
        **options,
    )
