"""What stands between a compiled network and a running executor."""
