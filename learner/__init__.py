"""What is trained. Nothing here knows Ray or Redis."""
