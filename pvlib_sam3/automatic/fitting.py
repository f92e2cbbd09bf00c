"""The two trainings behind an automatic model: its scout, and then the model, on the scout's mistakes too."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
import torch

from pvlib_sam3.automatic.adapt import Adapter
from pvlib_sam3.automatic.crops import NO_LURES, find_lures
from pvlib_sam3.automatic.heads import Scout
from pvlib_sam3.experiment.grid import progress_bar
from pvlib_sam3.experiment.scoring import grouped
from pvlib_sam3.files import write_json
from pvlib_sam3.models.backbone import Head, no_boxes
from pvlib_sam3.models.card import ModelCard
from pvlib_sam3.models.loading import (
    automatic_head,
    check_checkpoint,
    new_scout,
    read_parts,
    read_weights,
    save_model,
    save_weights,
    with_scout,
)
from pvlib_sam3.recipes import Adaptation
from pvlib_sam3.study import Machine
from pvlib_sam3.tile import Tile

SEED = 0


def fit_scout(
    card: ModelCard, recipe: Adaptation, tiles: list[Tile], machine: Machine, base: Path | None, folder: Path
) -> None:
    torch.manual_seed(SEED)
    scout = new_scout(card, machine.device, pretrained=not base)
    if base:
        scout.restore(read_parts(base)[1])
    _fit(
        Adapter(scout, recipe.continued() if base else recipe, card.tile_px),
        tiles,
        folder,
        "training the scout",
    )
    save_weights(folder, scout.weights())


def fit_model(
    card: ModelCard,
    tiles: list[Tile],
    machine: Machine,
    base: Path | None,
    scouting: Path | None,
    folder: Path,
) -> None:
    """`base` holds the model to start from, whose own false alarms are then the hard negatives."""
    recipe = card.automatic
    assert recipe
    scout: Scout | None = None
    if scouting:
        scout = new_scout(card, machine.device, pretrained=False)
        scout.restore(read_weights(scouting))
    if base:
        check_checkpoint(card, base, machine.work_dir)
    torch.manual_seed(SEED)
    head = automatic_head(card, recipe, machine.work_dir, machine.device, pretrained=not base)
    if base:
        head.restore(read_parts(base)[0])
    miner = head if base else scout
    lures = find_lures(tiles, _probabilities(miner, tiles)) if miner and recipe.mined_share else NO_LURES
    _fit(
        Adapter(head, recipe.continued() if base else recipe, card.tile_px, lures), tiles, folder, "training"
    )
    save_model(folder, card, with_scout(head.weights(), scout))


def _fit(trainer: Adapter, tiles: list[Tile], folder: Path, name: str) -> None:
    with progress_bar(trainer.adaptation.steps, name) as bar:

        def skip(epochs: int) -> None:
            bar.initial = bar.n = trainer.steps_in(epochs)  # `initial` keeps them out of the rate

        history = trainer.fit(
            tiles, trainer.head.live, SEED, folder, advance=lambda _: bar.update(), skip=skip
        )
    trainer.average()
    write_json(folder / "history.json", history)


def _probabilities(head: Head, tiles: Sequence[Tile]) -> Iterator[np.ndarray]:
    for group in grouped(tiles, head.scoring_batch_size):
        yield from head.probability(head.live(group), no_boxes(len(group)), group[0].mask.shape)
