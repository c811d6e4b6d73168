"""What a migration works out that an older format did not record."""

from contextlib import closing

from support import SPEC

from jitney.memory_store import upgrades
from jitney.memory_store.codec import pack
from jitney.memory_store.db.database import insert
from jitney.memory_store.store import Store


def test_an_old_cap_counts_as_given_unless_it_is_the_default(tmp_path, monkeypatch):
    spec = SPEC.to_json()
    del spec["has_max_cost"]
    with monkeypatch.context() as patch:
        patch.setattr(upgrades, "MIGRATIONS", upgrades.MIGRATIONS[:2])
        with closing(Store(str(tmp_path))) as old:
            insert(old.db, "runs", {"id": "damaged", "spec": b"\0", "max_cost": 2.0})
            insert(old.db, "runs", {"id": "default", "spec": pack(spec), "max_cost": 10.0})
            insert(old.db, "runs", {"id": "given", "spec": pack(spec), "max_cost": 2.0})

    with closing(Store(str(tmp_path))) as store:
        assert store.get("given").spec.has_max_cost
        assert not store.get("default").spec.has_max_cost
