"""A real S3 server on loopback: SeaweedFS, whose program is `weed`."""

import contextlib
import json
import os
import random
import shutil
import socket
import subprocess
from pathlib import Path

import pytest

from tests.support import wait_until

BUCKET = "aangel-tests"
KEY, READING_KEY, SECRET = "test-writer", "test-reader", "test-secret"
_ADMIN_KEY = "test-admin"
_SERVICES = ("master", "volume", "filer", "s3")


def confine_s3_clients():
    """From the start, as nodes that began before the fixture would otherwise look for AWS."""
    for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
        del os.environ[name]
    os.environ.update(
        AWS_ENDPOINT_URL="http://127.0.0.1:1",
        AWS_ACCESS_KEY_ID=KEY,
        AWS_SECRET_ACCESS_KEY=SECRET,
        AWS_DEFAULT_REGION="us-east-1",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        AWS_SHARED_CREDENTIALS_FILE=os.devnull,
        FSSPEC_CONFIG_DIR=os.devnull,
        no_proxy=",".join(filter(None, ["127.0.0.1", os.environ.get("no_proxy")])),
    )


def _free_ports(names):
    """Below those that the system hands out, which another test could get before weed binds."""
    with contextlib.ExitStack() as held:

        def free():
            for port in random.Random().sample(range(20_000, 32_000), 1000):
                with contextlib.suppress(OSError):
                    held.enter_context(socket.create_server(("127.0.0.1", port)))
                    yield port

        return dict(zip(names, free(), strict=False))


def _command(weed, folder, ports):
    # Unlike AWS, SeaweedFS makes any bucket that an administrator writes to.
    rights = {_ADMIN_KEY: ["Admin"], KEY: ["Read", "List", "Write"], READING_KEY: ["Read", "List"]}
    identities = [
        {"name": key, "credentials": [{"accessKey": key, "secretKey": SECRET}], "actions": actions}
        for key, actions in rights.items()
    ]
    (folder / "users.json").write_text(json.dumps({"identities": identities}))
    return [
        *(weed, "server", "-s3", "-dir=.", "-s3.config=users.json"),
        *("-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-master.telemetry=false", "-master.peers=none"),
        *("-s3.port.iceberg=0", "-s3.localSocket=s3.sock", "-filer.localSocket=filer.sock"),
        *("-master.volumeSizeLimitMB=256", "-volume.max=32", "-volume.minFreeSpace=0"),
        *(f"-{name}={port}" for name, port in ports.items()),
    ]


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    """The process, its port and its log; None if SeaweedFS is not installed."""
    if not (weed := shutil.which(os.environ.get("AANGEL_WEED", "weed"))):
        yield None
        return
    folder = tmp_path_factory.mktemp("s3")
    ports = _free_ports(f"{each}.{kind}" for each in _SERVICES for kind in ("port", "port.grpc"))
    words = _command(Path(weed).absolute(), folder, ports)
    with (folder / "log").open("wb") as log:
        # It would make a key in its environment an administrator's.
        server = subprocess.Popen(words, cwd=folder, env={}, stdout=log, stderr=log)
    try:
        yield server, ports["s3.port"], folder / "log"
    finally:
        server.kill()
        server.wait()
        for each in _SERVICES:  # No option moves these sockets.
            grpc_port = ports[f"{each}.port.grpc"]
            Path(f"/tmp/seaweedfs-{each}-grpc-{grpc_port}.sock").unlink(missing_ok=True)


@pytest.fixture(scope="session", autouse=True)
def s3_head_start(request):
    """SeaweedFS holds up writes for its first 15 s, in which other tests can run."""
    if any("s3" in item.fixturenames for item in request.session.items):
        request.getfixturevalue("s3_server")


@pytest.fixture(scope="session")
def s3(s3_server):
    """The URL of a bucket. Processes that start after this fixture can reach it too."""
    if not s3_server:
        reason = "needs SeaweedFS: `weed` on the PATH, or its path in AANGEL_WEED"
        (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)
    import s3fs

    server, port, log = s3_server
    wait_until(lambda: server.poll() is not None or _listens(port), 60)
    assert server.poll() is None, log.read_text()
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{port}")
        s3fs.S3FileSystem.clear_instance_cache()
        s3fs.S3FileSystem(key=_ADMIN_KEY, secret=SECRET).mkdir(BUCKET)
        yield f"s3://{BUCKET}"
