"""Damaged bundles, as `pull` reads them. A refused one registers nothing, and either way the audit passes."""

import hashlib
import io
import json
import shutil
import tarfile

import numpy as np

from tests.fuzzing.damage import damage_bytes, damage_json, damage_value
from tests.storage.workshop import build
from tokenmill.errors import TokenmillError
from tokenmill.storage import Registry
from tokenmill.storage.db import schema
from tokenmill.storage.db.database import rows_of
from tokenmill.storage.upkeep.aliases import move_alias
from tokenmill.storage.upkeep.audit import audit
from tokenmill.storage.upkeep.bundle import is_bundle, read_bundle, write_bundle
from tokenmill.storage.upkeep.removal import remove_versions
from tokenmill.storage.upkeep.requests import Request
from tokenmill.storage.upkeep.search import search
from tokenmill.storage.upkeep.takedown import purge
from tokenmill.storage.upkeep.transfer import pack, receive

_OF_THE_PULL = (schema.runs, schema.settings)  # a run is recorded, also if it fails


class Bundles:
    def __init__(self, folder):
        with Registry(folder / "source") as registry:
            _take_down(registry, b"a")
            for text in ("one", "two"):
                build(registry, text)
            move_alias(registry, "dataset/web@2", "prod")
            remove_versions(registry, ["dataset/web@1"], apply=True)
            write_bundle(pack(registry, None), folder / "all.tar")
        self._bundle = (folder / "all.tar").read_bytes()
        with tarfile.open(folder / "all.tar") as archive:
            self._members = {member.name: archive.extractfile(member).read() for member in archive}
        self._homes = [folder / "used", folder / "with a takedown"]
        for home in self._homes:
            with Registry(home) as registry:
                if home == self._homes[1]:
                    _take_down(registry, b"b")
                build(registry, "two")

    def run(self, rng, folder):
        path = folder / "all.tar"
        path.write_bytes(self._damaged(rng))
        is_bundle(path)
        with (
            read_bundle(path, str(path)) as bundle,
            Registry(shutil.copytree(rng.choice(self._homes), folder / "home")) as registry,
        ):
            before = _state(registry)
            try:
                receive(registry, bundle)
            except TokenmillError:
                assert _state(registry) == before, "A refused bundle changed the registry or the store."
                _look_around(registry)
                raise
            _look_around(registry)

    def _damaged(self, rng):
        members = dict(self._members)
        match rng.randrange(10):
            case 0:
                return damage_bytes(rng, self._bundle)
            case 1:
                return _with_damaged_header(rng, self._bundle)
            case 2:
                name = rng.choice(list(members))
                members[name] = damage_bytes(rng, members[name])
                return _tar(members if rng.random() < 0.7 else {key: members[key] for key in members if key != name})
            case 3:
                members["record.json"] = damage_json(rng, members["record.json"])
            case _:
                record = json.loads(members["record.json"])
                name = rng.choice(list(record["tables"]))
                record["tables"][name] = damage_value(rng, record["tables"][name])
                members["record.json"] = json.dumps(record).encode()
        return _tar(members | {"record.sha256": hashlib.sha256(members["record.json"]).hexdigest().encode()})


def _take_down(registry, document):
    purge(registry, search(registry, Request(np.array([document * 32])), everywhere=True))


def _tar(members):
    with tarfile.open(fileobj=(out := io.BytesIO()), mode="w") as archive:
        for name, data in members.items():
            member = tarfile.TarInfo(name)
            member.size = len(data)
            archive.addfile(member, io.BytesIO(data))
    return out.getvalue()


def _with_damaged_header(rng, data):
    """Give a member another size or type, under a right checksum."""
    with tarfile.open(fileobj=io.BytesIO(data)) as archive:
        member = rng.choice(archive.getmembers())
    if rng.random() < 0.6:
        member.size = rng.choice([0, member.size + 1, member.size + 512, -1, -512, -1024, 1_900_000_000, 2**40, 2**70])
    if rng.random() < 0.6:
        member.type = bytes([rng.choice(b"0125LKSxg7?")])
    return data[: member.offset] + member.tobuf(tarfile.GNU_FORMAT) + data[member.offset + tarfile.BLOCKSIZE :]


def _state(registry):
    tables = [table for table in schema.metadata.sorted_tables if table not in _OF_THE_PULL]
    rows = registry.database.read(lambda connection: [rows_of(connection, table) for table in tables])
    return rows, registry.store.folders()


def _look_around(registry):
    try:
        assert not (problems := audit(registry).problems), problems
        for version in registry.versions(state=None):
            registry.lineage(version.ref)
            registry.checks(version.ref)
        for run in registry.runs():
            registry.inputs(run.id)
            registry.steps(run.id)
        pack(registry, None)
    except TokenmillError as error:
        raise AssertionError(f"A bundle broke a look-up: {error}") from error
