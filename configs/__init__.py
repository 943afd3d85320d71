"""Typed settings with their limits, and the presets."""
