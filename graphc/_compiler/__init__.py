"""From a Program to an Executable. `pipeline` shows the passes in order."""
