"""What the library's parts share: checks, keys, status, draws and the gradient step."""
