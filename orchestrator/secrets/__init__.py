"""The vault, API keys and masking."""
