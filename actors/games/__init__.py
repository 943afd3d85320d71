"""Atari and Gymnasium behind one small interface."""
