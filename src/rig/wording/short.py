"""Shortens text for display."""


def shortened(text: str, width: int) -> str:
    """About `width` characters of a text: its start and its end."""
    if len(text) <= width:
        return text
    half = width // 2
    return f"{text[:half]}\n[{len(text) - 2 * half} characters left out]\n{text[len(text) - half :]}"
