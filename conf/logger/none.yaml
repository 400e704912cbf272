# Only the plain files in the run folder.
