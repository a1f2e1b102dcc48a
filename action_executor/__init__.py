"""The server that runs as PID 1 in every sandbox. It imports nothing from `orchestrator`."""
