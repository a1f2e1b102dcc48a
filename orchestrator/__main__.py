"""`python -m orchestrator` is `sandboxctl`."""

from orchestrator.cli import main

if __name__ == "__main__":
    main()
