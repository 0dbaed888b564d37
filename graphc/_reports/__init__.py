"""Plans as users see them."""
