"""From what a caller passes to validated arrays, targets and typed tables."""
