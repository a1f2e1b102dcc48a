"""One router for each noun. `api.application` lists them."""
