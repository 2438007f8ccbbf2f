"""What only programs call: `exec`, `upload` and `download`."""
