"""Inspect AI's entry point."""
