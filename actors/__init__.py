"""What plays: environments, policies, workers and their pool."""
