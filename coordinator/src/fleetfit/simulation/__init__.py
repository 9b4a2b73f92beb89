"""Whole fleets on one machine: virtual ones, and the demo's real one."""
