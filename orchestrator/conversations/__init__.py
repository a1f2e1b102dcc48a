"""Conversations: their records, the reconciler that gives each its sandbox, and the lane of its actions."""
