"""The network policy, and the proxy that enforces it and puts secrets into requests."""
