"""The status page, the summaries that it draws, and `/metrics`."""
