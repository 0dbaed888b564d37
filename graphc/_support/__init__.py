"""Small helpers that know nothing of graphs, and that every layer may use."""
