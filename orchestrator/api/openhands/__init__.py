"""The routes that OpenHands' workspace clients call, over the same services as our own."""
