"""What it costs to share a comparison out among workers."""
