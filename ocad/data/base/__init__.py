"""What all data sets share: their rows are labelled, split, encoded and handed out in batches."""
