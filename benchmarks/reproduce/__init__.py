"""Both papers' tables and figures, and the page that sets our figures beside theirs."""
