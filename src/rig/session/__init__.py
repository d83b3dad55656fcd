"""What surrounds the gate: review, late landings, diffs and older state. Whatever it proposes, the core judges."""
