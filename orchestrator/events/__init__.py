"""The log of each conversation: append, replay, and waiting for more."""
