"""The coordinator: a pure core, the service that makes it durable, and the gateway in front."""
