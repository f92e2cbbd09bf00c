"""Beyond the paper: segmenting with no ground-truth boxes."""
