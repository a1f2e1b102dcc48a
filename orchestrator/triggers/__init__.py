"""What acts without a client: heartbeats, cron, and deliveries to webhooks and parents."""
