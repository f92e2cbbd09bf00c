"""A model's trained weights on disk. Frozen ones stay in their checkpoint."""

from collections.abc import Mapping
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load_file, save_file
from torch import Tensor

from pvlib_sam3.errors import StudyError
from pvlib_sam3.files import atomic
from pvlib_sam3.models.card import ModelCard, write_card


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
