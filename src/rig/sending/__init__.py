"""Gets the journals to the collectors that the system policy names. It needs only the standard library."""
