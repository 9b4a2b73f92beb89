"""The service on each device."""
