"""The decision logic of the box, without sockets or clocks. Start at state_machine.py."""
