"""Tables, plots and written analyses."""
