"""Other tools' views of the service, each over the SDK and each an optional extra."""
