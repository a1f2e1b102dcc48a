"""A container or pod for each agent conversation."""
