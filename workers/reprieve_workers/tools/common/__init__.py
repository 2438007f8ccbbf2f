"""What several families of built-in tools share."""
