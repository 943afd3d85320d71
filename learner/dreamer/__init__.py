"""DreamerV2, with an explorer and a task policy."""
