"""What the agent and the coordinator share."""
