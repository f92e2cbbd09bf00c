"""Each tile's frozen features, computed once and kept on disk under a size limit."""

import logging
import os
import random
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from filelock import FileLock
from safetensors import SafetensorError
from safetensors.torch import load_file, save

from pvlib_sam3.files import atomic, key_of, remembered, remove_partials, write_json
from pvlib_sam3.method import method_of, model_code
from pvlib_sam3.models.backbone import Backbone, Features, join
from pvlib_sam3.tile import Tile


class FeatureCache:
    """A feature source that any number of processes can share.

    When it is full, the least recently used entries make room, but never those of the tiles in use:
    epochs revisit every tile, so evicting those would leave no hits at all.
    """

    def __init__(self, backbone: Backbone, fingerprint: str, folder: Path, limit_gb: float) -> None:
        self.backbone = backbone
        self.folder = folder
        self.limit_bytes = int(limit_gb * 1e9)
        self._encoder_key = key_of(
            method_of(*model_code(backbone.settings)),
            fingerprint,
            backbone.settings.input_px,
            str(backbone.dtype),
        )
        self._in_use: set[str] = set()
        self._full = False
        (folder / "locks").mkdir(parents=True, exist_ok=True)
        with FileLock(folder / "locks" / "size"):
            remove_partials(folder)

    def reserve(self, tiles: Iterable[Tile]) -> None:
        """Name the tiles that are about to be used again and again."""
        self._in_use = {self._path(tile).name for tile in tiles}
        self._full = False
        for name in self._in_use:
            with suppress(FileNotFoundError):
                os.utime(self.folder / name)

    def fill(self, tiles: Iterable[Tile]) -> None:
        """Encode what is missing, in this process's own order: in a shared one, all would wait for one."""
        missing = [tile for tile in tiles if not self._path(tile).exists()]
        for tile in random.Random().sample(missing, len(missing)):
            if not self._full:
                self._features(tile)

    def __call__(self, tiles: Sequence[Tile]) -> Features:
        return join([self._features(tile) for tile in tiles])

    def _path(self, tile: Tile) -> Path:
        return self.folder / f"{key_of(self._encoder_key, tile.pixel_digest)}.safetensors"

    def _features(self, tile: Tile) -> Features:
        path = self._path(tile)
        if (features := _read(path)) is not None:
            return features
        with FileLock(self.folder / "locks" / path.name[:2]):
            if (features := _read(path)) is None:  # another worker may have just written it
                features = {name: level.cpu() for name, level in self.backbone.encode(tile.image).items()}
                if not self._full:
                    self._write(path, save(features))
            return features

    def _write(self, path: Path, content: bytes) -> None:
        with FileLock(self.folder / "locks" / "size"):
            if self._make_room(len(content)):
                with atomic(path) as partial:
                    partial.write_bytes(content)
                return
        self._full = True
        logging.getLogger(__name__).warning(
            "The feature cache is full, so some tiles are encoded again in every epoch. Raise cache_gb."
        )

    def _make_room(self, needed_bytes: int) -> bool:
        """Keeps a running total in a file, so that only a full cache is ever listed."""
        ledger = self.folder / "bytes"
        used = remembered(ledger, lambda: self.limit_bytes)
        if used + needed_bytes > self.limit_bytes:
            used = self._evict(down_to_bytes=int(0.9 * self.limit_bytes) - needed_bytes)
        fits = used + needed_bytes <= self.limit_bytes
        write_json(ledger, used + needed_bytes * fits)
        return fits

    def _evict(self, down_to_bytes: int) -> int:
        entries = {path: path.stat() for path in self.folder.glob("*.safetensors")}
        used = sum(stat.st_size for stat in entries.values())
        for path in sorted(entries, key=lambda path: entries[path].st_mtime_ns):
            if used <= down_to_bytes:
                break
            if path.name not in self._in_use:
                path.unlink()
                used -= entries[path].st_size
        return used


def _read(path: Path) -> Features | None:
    """None if the entry is absent or cut short."""
    try:
        return load_file(path)
    except (FileNotFoundError, SafetensorError):
        return None
