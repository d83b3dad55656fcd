"""A file or folder for each command, imported only when it is used."""
