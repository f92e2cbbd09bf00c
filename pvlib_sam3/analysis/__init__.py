"""Statistics, claims and plots. Reads records and never imports torch."""
