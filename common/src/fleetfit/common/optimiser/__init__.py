"""The accelerated solver's search. The coordinator runs it, or a device that holds every row."""
