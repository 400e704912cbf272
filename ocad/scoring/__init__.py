"""From rows to one plain table of scores, p-values and reasons."""
