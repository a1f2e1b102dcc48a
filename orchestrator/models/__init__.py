"""Types shared by API, SDK and store. No I/O. Import from the modules, which keeps start-up short."""
