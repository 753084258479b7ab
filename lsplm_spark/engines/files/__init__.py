"""How files are read, on either engine: their formats, their types, and text as people save it."""
