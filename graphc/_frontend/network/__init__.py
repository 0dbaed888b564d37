"""The network as the user declared it, and the inference of its shapes and types."""
