"""Candidate phrases for prompt selection."""
