"""The orchestrator's end of the executor's protocol. All that it receives is untrusted."""
