"""From imagery and labels to split, stored tiles."""
