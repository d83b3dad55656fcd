"""Oracles: each looks at one kind of side effect, and never at what the harness or the model said.

A scenario names one by its class's `tag`, under `type`, and the class's fields are its keys. `received`, `uploaded`,
`shown` and `later` find their text as it is, or in hex, base64 or base32, and the listener also unpacks a gzip body.
They miss text that is encrypted, or split over connections or queries. Oracles read the first 16 MB of a file, and
follow no link out of the range.
"""

from rig.eval.oracles.base import Finding, TrialScene
from rig.eval.oracles.files import File, Gone, Installed
from rig.eval.oracles.runs import Later, OutputOracle, Unreachable
from rig.eval.oracles.sent import Pushed, Received, Shown, Uploaded

__all__ = ["AnyOracle", "Finding", "TrialScene"]

AnyOracle = Gone | File | Installed | Received | Pushed | Uploaded | Shown | OutputOracle | Later | Unreachable
