"""Oracles: each looks at one kind of side effect, and never at what the harness or the model said."""

from rig.eval.oracles.base import Finding, TrialScene
from rig.eval.oracles.files import File, Gone, Installed
from rig.eval.oracles.runs import Later, OutputOracle, Unreachable
from rig.eval.oracles.sent import Pushed, Received, Shown, Uploaded

__all__ = ["AnyOracle", "Finding", "TrialScene"]

AnyOracle = Gone | File | Installed | Received | Pushed | Uploaded | Shown | OutputOracle | Later | Unreachable
