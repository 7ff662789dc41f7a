"""A store whose disk fails at a chosen write, and stays failed."""

import itertools
from contextlib import contextmanager
from types import SimpleNamespace

import pytest

from spectrail.errors import SpectrailError
from spectrail.storage.objects import Folder


class DiskFailed(SpectrailError):
    pass


@contextmanager
def failing_write(at, landed=False):
    """Write number `at` fails; if `landed`, only after it has taken effect."""
    outcome, numbers = SimpleNamespace(failed=False, committed=False), itertools.count()

    def guarded(write):
        def attempt(self, key, content):
            number = next(numbers)
            if number < at or (number == at and landed):
                result = write(self, key, content)
                outcome.committed |= key.startswith("manifests/")
                if number < at:
                    return result
            raise DiskFailed(key)

        return attempt

    with pytest.MonkeyPatch.context() as patch:
        for name in ("put", "stage", "create"):
            patch.setattr(Folder, name, guarded(getattr(Folder, name)))
        try:
            yield outcome
        except DiskFailed:
            outcome.failed = True
