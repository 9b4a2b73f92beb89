"""The parts of the local SGD solver."""
