"""From a stream of chunks to alerts: their columns, the worst ones, their groups and a summary."""
