"""Weights on disk: pretrained checkpoints, loaded strictly, and what a model has trained over them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor
from transformers.utils import logging

from pvlib_sam3.errors import StudyError
from pvlib_sam3.files import atomic
from pvlib_sam3.models.card import ModelCard, write_card
from pvlib_sam3.models.checkpoints import locate


def load_frozen(
    model_class: Any, source: str, model_types: tuple[str, ...] = (), unused: tuple[str, ...] = ()
) -> Any:
    """The model in fp32, frozen and in eval mode. Every weight must come from the checkpoint.

    `model_types` are the config types accepted, and `unused` the key prefixes that may be left over.
    """
    from transformers import PreTrainedConfig

    folder = locate(source)
    found = PreTrainedConfig.get_config_dict(folder)[0].get("model_type")
    if model_types and found not in model_types:
        raise StudyError(f"{source} is a {found} checkpoint, but the study's backbone is {model_types[0]}.")
    try:
        with quiet():
            model, loaded = model_class.from_pretrained(
                folder,
                dtype=torch.float32,
                use_safetensors=True,
                output_loading_info=True,
                ignore_mismatched_sizes=True,  # reported below, by name
            )
    except (OSError, SafetensorError) as error:
        raise StudyError(f"Cannot read the weights of {source}: {error}. Fetch them again.") from error
    faults = {
        "missing": loaded["missing_keys"],
        "of another shape": [key for key, *_ in loaded["mismatched_keys"]],
        "unknown": [key for key in loaded["unexpected_keys"] if not key.startswith(unused)],
    }
    if any(faults.values()):
        listed = [f"{len(keys)} {fault} (first: {min(keys)})" for fault, keys in faults.items() if keys]
        raise StudyError(f"The weights in {source} do not fit {type(model).__name__}: {', '.join(listed)}.")
    return model.eval().requires_grad_(False)


@contextmanager
def quiet() -> Iterator[None]:
    """Hide transformers' bars and notices, such as that a video checkpoint is feeding an image model."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


def save_model(folder: Path, card: ModelCard, weights: Mapping[str, Tensor]) -> None:
    save_weights(folder, weights)
    write_card(folder, card)


def save_weights(folder: Path, weights: Mapping[str, Tensor]) -> None:
    save_tensors(folder / "weights.safetensors", weights)


def save_tensors(path: Path, tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> None:
    with atomic(path) as partial:
        try:
            save_file(
                {name: each.detach().cpu().contiguous() for name, each in tensors.items()}, partial, metadata
            )
        except SafetensorError as error:
            raise StudyError(f"Cannot write {path}: {error}") from error


def read_weights(folder: Path) -> dict[str, Tensor]:
    try:
        return load_file(folder / "weights.safetensors")
    except (OSError, SafetensorError) as error:
        raise StudyError(
            f"The weights in {folder} are missing or damaged. Delete the folder and train again."
        ) from error
