"""Sandboxes as containers, and workspaces as volumes, on a Docker engine."""
