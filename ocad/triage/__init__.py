"""What a person needs of a scored table: it is silenced, counted, grouped, ranked and drawn."""
