"""Sandboxes as bubblewrap processes, and workspaces as folders, on this machine."""
