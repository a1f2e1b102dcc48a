"""Calls to the operator's handlers: Python entry points and signed webhooks."""
