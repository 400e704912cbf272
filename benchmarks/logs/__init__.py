"""`make logs`: what ocad finds in series, sensor tables and logs."""
