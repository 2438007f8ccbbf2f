"""The lsp_ tools, over the language servers named in the settings."""
