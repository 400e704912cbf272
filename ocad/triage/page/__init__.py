"""`report=FILE.html`: one page that needs nothing beside it, and shows its content without scripts."""
