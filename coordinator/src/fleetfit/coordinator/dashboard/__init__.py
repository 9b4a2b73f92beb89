"""The live dashboard and /metrics, served by the coordinator."""
