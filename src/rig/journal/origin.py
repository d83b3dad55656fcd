"""Who and what a record comes from. Each record has all of it, so that one line in a collector stands by itself."""

import hashlib
import os
import pwd

import msgspec

from rig.core.policy.rules import Policy
from rig.core.policy.schema import PolicyLayer


def system_layer(policy: Policy) -> PolicyLayer | None:
    return next((layer for layer in policy.layers if layer.name == "system"), None)


def origin_under(policy: Policy) -> dict[str, object]:
    uid, system = os.geteuid(), system_layer(policy)
    try:
        user = pwd.getpwuid(uid).pw_name
    except KeyError:  # As in a container that was started with a bare number.
        user = str(uid)
    return {
        "user": user,
        "uid": uid,
        "machine": os.uname().nodename,
        "policy_hash": _hash_of(policy),
        "system_policy": system.sha256 if system else "",
    }


def _hash_of(policy: Policy) -> str:
    """Of what the layers say, and not where they lie or how they were saved, so that machines can be compared."""
    layers = [(x.name, x.settings, x.anchors if x.name == "workspace" else ()) for x in policy.layers]
    in_force = [policy.name, policy.builtin, layers, policy.allowances]
    # Not msgspec's own JSON, which has no form for a path that is not UTF-8.
    return hashlib.sha256(ascii(msgspec.to_builtins(in_force, order="deterministic")).encode()).hexdigest()
