"""The one way between the sandbox and the network: the proxy, logins and ports."""
