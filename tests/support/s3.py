"""A real S3 server on loopback."""

import os
import secrets
import shutil
import signal
from pathlib import Path

import pytest

from tests.support.cluster import Service, free_port


class S3Server:
    """`variables` are for whoever uses `url`. With a login, no client looks for one at a metadata address."""

    url = "s3://work/reprieve"

    def __init__(self, folder):
        if not shutil.which("minio"):
            pytest.skip("minio is not installed: run scripts/install-programs minio")
        self.folder, self._address = Path(folder), f"127.0.0.1:{free_port()}"
        (self.folder / "data/work").mkdir(parents=True)
        self.variables = {
            "AWS_ACCESS_KEY_ID": "tests",
            "AWS_SECRET_ACCESS_KEY": secrets.token_hex(16),
            "AWS_ENDPOINT_URL": f"http://{self._address}",
        }

    def __enter__(self):
        env = {
            "PATH": os.environ["PATH"],
            "HOME": str(self.folder),
            "MINIO_ROOT_USER": "tests",
            "MINIO_ROOT_PASSWORD": self.variables["AWS_SECRET_ACCESS_KEY"],
            "MINIO_UPDATE": "off",  # Or it would ask its makers' site.
            "MINIO_BROWSER": "off",
        }
        self.service = Service(["minio", "server", "--address", self._address, "data"], self.folder, env)
        self.service.until_logged("API: http")
        return self

    def __exit__(self, *_):
        self.service.stop(signal.SIGKILL)
