"""What every part of the core uses: its records and errors, safe access to files, and the formats that it reads."""
