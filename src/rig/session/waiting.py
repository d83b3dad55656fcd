"""Finds the work that waits. Both kinds have a `name` and a `subject`, and can `preview`, `land` and `drop`."""

from rig.core.basics.errors import RigError
from rig.session.drafts import DraftReview
from rig.session.held import HeldReview, Review
from rig.session.named.folder import all_drafts

Waiting = DraftReview | HeldReview
_MIN_ID = 3


def all_waiting(review: Review) -> list[Waiting]:
    return [*(DraftReview(review, draft) for draft in all_drafts(review.workspace.state)), *review.held()]


def find_waiting(review: Review, name: str) -> Waiting:
    """`name` is a draft's name, or the end of a held change set's id."""
    for draft in all_drafts(review.workspace.state):
        if draft.name == name:
            return DraftReview(review, draft)
    catalogue = review.workspace.store.catalogue
    found = [set_id for set_id in catalogue.ids("held") if set_id.endswith(name)]
    if not found:
        raise RigError(f"no held change set has the id {name!r}, and no draft has that name. `rig review` lists them.")
    if len(found) > 1 or len(name) < _MIN_ID:
        fitting = ", ".join(map(review.short_id, found))
        raise RigError(f"{name!r} is too short to name one change set. Give all of the id: it fits {fitting}.")
    return HeldReview(review, catalogue.load(found[0]))
