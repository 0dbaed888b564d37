"""Time and memory, beside PyTorch. Run `python -m benchmarks.report` from the project's root."""
