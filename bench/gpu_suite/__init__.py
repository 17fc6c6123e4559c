"""The modules of bench/gpu. Those that its own process imports need only the standard library."""
