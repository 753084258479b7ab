"""What both engines know of files: their formats, and text as people save it."""
