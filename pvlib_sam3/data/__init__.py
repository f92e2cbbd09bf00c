"""From labelled imagery to split, georeferenced tiles."""
