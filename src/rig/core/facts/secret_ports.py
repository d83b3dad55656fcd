"""The ports that the secret files name. The user's programs send passwords there, so no sandbox may answer on them."""

import contextlib
import os
import re

from rig.core.basics.repository import Repository, stamp_of
from rig.core.basics.stand_ins import MAX_READ
from rig.core.facts.survey import Survey

# After a host, or after a name with "port" in it. A bare PORT is where the project's own server is to listen.
_PORT = re.compile(r"(?:[\w\]}]:|(?!(?<!\w)PORT=)(?i:port)\w{0,9}\W{1,6})(\d{4,5})\b(?![^\s/,;]{0,200}@)")
# A service that is named at all, as in redis:// or REDIS_HOST, may be on its usual ports.
_USUAL_PORTS = {
    "redis|valkey": (6379,),
    "postgres|pg(host|password|user|database)": (5432,),
    "mysql|mariadb": (3306,),
    "mongo": (27017,),
    "amqp|rabbit": (5671, 5672, 15672),
    "mssql|sqlserver": (1433,),
    "memcache": (11211,),
    "mqtt": (1883, 8883),
    "nats": (4222,),
    "kafka": (9092,),
    "neo4j|bolt:": (7474, 7687),
    "elastic|opensearch": (9200,),
    "clickhouse": (8123,),
    "couchdb": (5984,),
    "influx": (8086,),
    "vault_": (8200,),
}


def ports_in(text: str) -> set[int]:
    usual = (ports for names, ports in _USUAL_PORTS.items() if re.search(rf"(?i)(?<![a-z])({names})", text))
    return set(map(int, _PORT.findall(text))).union(*usual)


class SecretPorts:
    """Any thread may ask. A file stays listed once it has been, since the survey may be half-way through a search."""

    def __init__(self, repository: Repository, survey: Survey) -> None:
        self._top, self._survey, self._names = repository.top, survey, set(survey.secrets)
        self._read: dict[str, tuple[object, set[int]]] = {}

    def __call__(self) -> set[int]:
        self._names = self._names | self._survey.secrets | self._survey.found
        for path in (f"{self._top}/{name}" for name in self._names):
            stamp = stamp_of(path)
            if os.path.isfile(path) and (path not in self._read or self._read[path][0] != stamp):
                with contextlib.suppress(OSError), open(path, "rb") as file:
                    self._read[path] = stamp, ports_in(file.read(MAX_READ).decode(errors="replace"))
        return {port for _, ports in self._read.values() for port in ports}
