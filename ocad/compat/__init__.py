"""All that only serves what earlier releases wrote."""
