"""Lists the answers of "always", and forgets them."""

import os

from rig.core.store.database import Database
from rig.core.store.ledger import Grant


def grants_in(database: Database) -> list[Grant]:
    rows = database.run("SELECT * FROM grants")
    return [Grant(rule, os.fsdecode(scope), os.fsdecode(reason)) for rule, scope, reason in rows]


def forget_grants(database: Database) -> None:
    database.run("DELETE FROM grants")
