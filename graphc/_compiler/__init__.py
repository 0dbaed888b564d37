"""From a network to a planned list of instructions. `pipeline` shows the passes in order."""
