"""The model store: versions, and the pointer to the live one."""
