from dataclasses import replace

import pytest
import torch

from pvlib_sam3.models.cache import FeatureCache
from pvlib_sam3.models.verify import probe_tile

TILES = [probe_tile(seed, 64) for seed in range(12)]


@pytest.fixture
def encoded(sam3, monkeypatch):
    images, encode = [], sam3.encode
    monkeypatch.setattr(sam3, "encode", lambda image: images.append(image) or encode(image))
    return images


def entries(folder):
    return list(folder.glob("*.safetensors"))


def test_a_tile_is_encoded_once_whatever_its_name_or_labels(sam3, encoded, tmp_path):
    first = FeatureCache(sam3, "weights", tmp_path, 1)(TILES[:2])
    relabelled = [replace(tile, name="other", mask=~tile.mask) for tile in TILES[:2]]
    again = FeatureCache(sam3, "weights", tmp_path, 1)(relabelled)
    assert len(encoded) == 2
    assert all(torch.equal(first[name], again[name]) for name in first)


def test_other_pixels_weights_or_precision_miss(sam3, encoded, tmp_path, monkeypatch):
    image = TILES[0].image.copy()
    image[0, 0, 0] ^= 1
    FeatureCache(sam3, "weights", tmp_path, 1)([TILES[0], replace(TILES[0], image=image)])
    FeatureCache(sam3, "other weights", tmp_path, 1)(TILES[:1])
    monkeypatch.setattr(sam3, "dtype", torch.bfloat16)
    FeatureCache(sam3, "weights", tmp_path, 1)(TILES[:1])
    assert len(encoded) == 4


def test_a_truncated_entry_is_made_again(sam3, tmp_path):
    cache = FeatureCache(sam3, "weights", tmp_path, 1)
    whole = cache(TILES[:1])
    (entry,) = entries(tmp_path)
    size = entry.stat().st_size
    entry.write_bytes(entry.read_bytes()[: size // 2])
    assert torch.equal(cache(TILES[:1])["vit"], whole["vit"])
    assert entry.stat().st_size == size


def test_a_small_cache_keeps_its_limit_and_its_hits(sam3, encoded, tmp_path, caplog):
    FeatureCache(sam3, "weights", tmp_path / "one", 1)(TILES[:1])
    limit_bytes = 4.5 * entries(tmp_path / "one")[0].stat().st_size
    cache = FeatureCache(sam3, "weights", tmp_path, limit_bytes / 1e9)
    for tiles in TILES[:6], TILES[6:]:  # the second acquisition displaces the first
        cache.reserve(tiles)
        cache(tiles)
        encoded.clear()
        cache(tiles)
        assert len(encoded) == 2
        assert sum(entry.stat().st_size for entry in entries(tmp_path)) <= limit_bytes
    assert "Raise cache_gb" in caplog.text


def test_filling_encodes_each_missing_tile_once(sam2, tmp_path, monkeypatch):
    tiles, cache = [probe_tile(seed, 64) for seed in range(4)], FeatureCache(sam2, "weights", tmp_path, 1)
    cache(tiles[:1])
    encode, calls = sam2.encode, []
    monkeypatch.setattr(sam2, "encode", lambda image: calls.append(image) or encode(image))
    cache.fill(tiles + tiles)
    cache(tiles)
    assert len(calls) == 3
