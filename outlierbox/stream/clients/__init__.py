"""The Python clients of the box: `Sender` and `Receiver`."""
