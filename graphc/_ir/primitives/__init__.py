"""The few operations that front ends expand into. Each has its gradient beside its definition."""
