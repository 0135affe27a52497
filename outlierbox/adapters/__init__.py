"""Adapters for other libraries. Import each submodule by name, since each needs its library."""
