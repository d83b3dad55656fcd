"""Regular expressions for the names of settings that hold a secret."""

# How the name of a secret ends.
NAME = (
    r"(?:secret|token|passw(?:or)?d|passphrase|credentials?|authorization|cookie|(?<![a-z])(?:pass|pw|auth|dsn)"
    r"|(?<=[a-z0-9][_-])(?:key|pwd|pat|salt)|(?:api|access|secret|private)key)(?:[_-](?:base|value|\d{1,3}))?"
)
# A name that ends that way, or that holds "secret" and does not just say where one is kept.
SECRET_NAME = rf"(?i){NAME}$|secret(?!.*(?:name|path|file|dir|backend|provider|manager)$)"
