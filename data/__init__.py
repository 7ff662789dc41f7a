"""Files in, events or rows out: listing, formats, columns and symbols."""
