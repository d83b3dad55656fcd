"""The client for an OpenAI-compatible endpoint, and the habits of each server and model."""
