"""Network sizes and rates, and densities with known level sets."""
