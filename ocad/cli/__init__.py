"""The commands: their keys, what they print, and their exit codes. The work is done by the packages below."""
