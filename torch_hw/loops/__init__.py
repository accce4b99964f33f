"""The inner loops, with one body per back end, and the choice among them."""
