"""MXNet's operators. Each is one class: its attributes, its shape rule and its expansion."""
