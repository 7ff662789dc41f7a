"""Delta and Iceberg tables behind one interface, written by their own libraries."""

import os
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from spectrail.storage.objects import open_objects


def table_of(rows):
    episodes, steps, symbols = zip(*rows, strict=True)
    shops = [f"shop {episode % 2}/é.done" for episode in episodes]  # hard to spell in a path
    return pa.table({"episode": episodes, "step": steps, "observation": symbols, "shop": shops})


class Delta:
    def __init__(self, url, scratch, first, **configuration):
        self._library, self.url = pytest.importorskip("deltalake"), str(url)
        self._library.write_deltalake(
            self.url, first, partition_by=["shop"], configuration=configuration
        )

    @property
    def table(self):
        return self._library.DeltaTable(self.url)

    def append(self, rows, **options):
        self._library.write_deltalake(self.url, rows, mode="append", **options)

    def delete_below(self, episode):
        self.table.delete(f"episode < {episode}")

    def set_to_a(self, episode):
        self.table.update({"observation": "'a'"}, predicate=f"episode = {episode}")

    def compact(self):
        self.table.optimize.compact()


class Iceberg:
    def __init__(self, url, scratch, first, partition="shop", has_hint=True, **properties):
        sql = pytest.importorskip("pyiceberg.catalog.sql")
        self.folder, settings = str(url), {}
        if self.folder.startswith("s3://"):
            settings = {
                "s3.endpoint": os.environ["AWS_ENDPOINT_URL"],
                "s3.access-key-id": os.environ["AWS_ACCESS_KEY_ID"],
                "s3.secret-access-key": os.environ["AWS_SECRET_ACCESS_KEY"],
                "s3.region": os.environ["AWS_REGION"],
                "s3.resolve-region": "false",
            }
        self.uri = f"sqlite:///{Path(scratch)}/catalog.db"
        self.catalog = catalog = sql.SqlCatalog("test", uri=self.uri, **settings)
        catalog.create_namespace_if_not_exists("logs")
        location = self.folder if settings else f"file://{self.folder}"
        self.table = catalog.create_table(
            "logs.events", first.schema, location, properties=properties
        )
        self._has_hint = has_hint
        if partition:
            with self.table.update_spec() as spec:
                spec.add_identity(partition)
        if len(first):
            self.append(first)

    @property
    def url(self):
        """The folder, whose version hint is first brought up to date."""
        if self._has_hint:
            name = self.table.metadata_location.rpartition("/")[2]
            open_objects(self.folder).put("metadata/version-hint.text", name.encode())
        return self.folder

    def append(self, rows):
        self.table.append(rows)

    def delete_below(self, episode):
        self.table.delete(f"episode < {episode}")

    def set_to_a(self, episode):
        rows = self.table.scan(f"episode = {episode}").to_arrow()
        rows = rows.set_column(2, "observation", pc.replace_substring_regex(rows[2], ".", "a"))
        self.table.overwrite(rows, f"episode = {episode}")

    def compact(self):
        self.table.overwrite(self.table.scan().to_arrow())
