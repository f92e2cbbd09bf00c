from pvlib_sam3.experiment.scoring import grouped, prefetched
from pvlib_sam3.models.verify import probe_tile

TILES = [probe_tile(seed, 64) for seed in range(5)]


def test_batches_keep_order_and_never_mix_sizes():
    tiles = [*TILES[:3], probe_tile(0, 32), *TILES[3:]]
    assert [len(group) for group in grouped(tiles, 2)] == [2, 1, 1, 2]
    assert list(prefetched(str, range(20))) == list(map(str, range(20)))
