"""From boxes and clicks to outlines."""
