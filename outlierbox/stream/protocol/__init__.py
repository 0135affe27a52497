"""Message types, their encoding, and the ZeroMQ sockets shared by the box and its clients."""
