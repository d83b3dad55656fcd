"""What a file tool can ask the core to do."""

import os
from collections.abc import Callable

from msgspec import Struct

MAX_FILE = 8 << 20


class FileUse(Struct, frozen=True):
    """Reading or writing one file. Its functions raise ToolError for what the tool cannot do."""

    path: str
    # Whether anything of the file's content can reach the model.
    reads: bool
    # Takes what is at the path.
    check: Callable[[os.stat_result | None], None]
    # Takes the file's content, and gives either the text to show or the content to write.
    use: Callable[[bytes], str | bytes]
    writes: bool = False
