"""The service on the gateway."""
