"""Where sandboxes run. Only this package knows Docker, Kubernetes and bubblewrap."""
