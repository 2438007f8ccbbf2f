"""`shell{tty: true}`: types on a command's terminal, and reads what it draws there as text."""
