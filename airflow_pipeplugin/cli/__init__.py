"""The `pipeplugin` command."""
