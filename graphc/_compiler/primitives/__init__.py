"""The few things that operators expand into. Each keeps its gradient beside its definition."""
