"""From a map and a reviewed sample of its ground to totals with intervals."""
