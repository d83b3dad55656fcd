"""Work with the repository's remotes, which the user's own git and gh do outside the sandbox, with their login."""
