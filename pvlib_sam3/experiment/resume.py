"""The state of an unfinished training, so that a killed run goes on from its last epoch."""

import json
import time
from collections import defaultdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open

from pvlib_sam3.models.backbone import Head
from pvlib_sam3.models.saved import save_tensors

MIN_INTERVAL_S = 20.0  # shorter epochs are cheaper to repeat than to save
MAX_SAVING_SHARE = 0.05  # SAM3's state is 4 GB


class Checkpoint:
    def __init__(
        self, path: Path, head: Head, optimiser: torch.optim.Optimizer, scaler: torch.amp.GradScaler
    ) -> None:
        self.path, self.head, self.optimiser, self.scaler = path, head, optimiser, scaler
        self._counted_to = time.perf_counter()
        self._next_save = self._counted_to + MIN_INTERVAL_S

    def restore(self) -> dict[str, Any]:
        """Load the state and return the history so far. Without a readable state, training starts afresh."""
        try:
            with safe_open(self.path, "pt") as file:
                notes = json.loads(file.metadata()["notes"])
                tensors = {name: file.get_tensor(name).clone() for name in file.keys()}  # noqa: SIM118
        except (FileNotFoundError, SafetensorError):
            return {"loss": [], "validation": [], "seconds": 0.0}
        parts: dict[str, dict] = defaultdict(dict)
        for name, each in tensors.items():
            owner, key = name.split("/")
            parts[owner][key] = each
        self.head.restore(parts.pop("head"))
        moments = {int(index): each for index, each in parts.items()}
        self.optimiser.load_state_dict(self.optimiser.state_dict() | {"state": moments})
        self.scaler.load_state_dict(notes["scaler"])
        return notes["history"]

    def offer(self, history: dict[str, Any]) -> None:
        """Call at each epoch's end. Adds the time spent to `history`, and saves if that is due."""
        now = time.perf_counter()
        history["seconds"] += now - self._counted_to
        self._counted_to = now
        if now < self._next_save:
            return
        parts = {"head": Head.weights(self.head)} | self.optimiser.state_dict()["state"]
        tensors = {f"{owner}/{key}": each for owner, part in parts.items() for key, each in part.items()}
        save_tensors(
            self.path,
            tensors,
            {"notes": json.dumps({"history": history, "scaler": self.scaler.state_dict()})},
        )
        self._next_save = now + max(MIN_INTERVAL_S, (time.perf_counter() - now) / MAX_SAVING_SHARE)
