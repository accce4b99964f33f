"""Where and how work runs: compilation, threads, devices, memory and ranks."""
