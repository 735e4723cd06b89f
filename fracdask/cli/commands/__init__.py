"""One module a command. Each exposes it as ``command`` and imports nothing heavy."""
