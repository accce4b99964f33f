"""Model files, run folders and exports."""
