"""The tools that a model can call, as a table. Of these, only `installs/` is trusted with logins."""
