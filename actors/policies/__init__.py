"""The networks that act. A policy holds only what acting needs."""
