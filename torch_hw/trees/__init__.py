"""Decision trees: their flat form, and growing them on the CPU."""
