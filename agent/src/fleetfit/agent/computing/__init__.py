"""What a device computes on its rows."""
