"""The I/O layer of the box: sockets, threads and a clock around the engine's state machine."""
