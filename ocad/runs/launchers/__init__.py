"""Running a sweep's jobs on this machine or on Slurm, so that one that dies takes no other with it."""
