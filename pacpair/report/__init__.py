"""The command line's plots and reports. Nothing here is public."""
