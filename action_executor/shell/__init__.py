"""The long-lived bash that runs commands, and the state that outlives it."""
