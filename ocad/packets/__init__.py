"""Turn a packet capture into rows of Kitsune's published features."""
