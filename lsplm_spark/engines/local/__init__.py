"""The engine for one machine: threads in this process, and scratch files for what is kept. It needs no Java."""
