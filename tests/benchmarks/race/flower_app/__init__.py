"""What runs in Flower's own environment. It imports nothing of fleetfit."""
