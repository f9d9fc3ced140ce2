"""The round of each mode, and the loop that runs, records and checkpoints it."""
