"""Runs SeaweedFS on loopback as an S3 server, for the tests and the benchmark."""

import contextlib
import json
import os
import socket
import subprocess
import time
import urllib.request
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

KEY_ID = "TESTKEY7Q2M4X9B1D5F3"
SECRET = "t3st/Secret+8c1f0e7a52d94b66a0c3e1d7f5b2"  # the server below is all that knows it


@dataclass
class Server:
    port: int
    tls_port: int
    certificate: Path
    # Nothing in here leads to another host, or to the user's own settings.
    environment: dict[str, str]


def free_ports(count: int) -> list[int]:
    with contextlib.ExitStack() as stack:
        sockets = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)]
        return [each.getsockname()[1] for each in sockets]


def wait_until_it_answers(url: str, process: subprocess.Popen[bytes], log: Path) -> None:
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    deadline = time.monotonic() + 180
    while process.poll() is None and time.monotonic() < deadline:
        try:
            opener.open(url, timeout=5).close()
            return
        except OSError:
            time.sleep(0.2)
    raise RuntimeError(f"SeaweedFS did not start:\n{log.read_text()[-3000:]}")


@contextlib.contextmanager
def s3_server(weed: Path, folder: Path) -> Iterator[Server]:
    credentials = [{"accessKey": KEY_ID, "secretKey": SECRET}]
    identity = {"name": "tests", "credentials": credentials, "actions": ["Admin", "Read", "List", "Write"]}
    (folder / "identities.json").write_text(json.dumps({"identities": [identity]}))
    key, certificate, log = folder / "key.pem", folder / "certificate.pem", folder / "log.txt"
    request = "req -x509 -newkey rsa:2048 -nodes -subj /CN=127.0.0.1 -addext subjectAltName=IP:127.0.0.1"
    subprocess.run(
        ["openssl", *request.split(), "-keyout", key, "-out", certificate], check=True, capture_output=True
    )
    names = [f"{part}.port{kind}" for part in ("master", "volume", "filer", "s3") for kind in ("", ".grpc")]
    ports = dict(zip([*names, "s3.port.https"], free_ports(len(names) + 1), strict=True))
    flags = {
        "dir": folder,
        "ip": "127.0.0.1",
        "ip.bind": "127.0.0.1",
        "master.peers": "none",
        "master.telemetry": "false",
        "master.volumeSizeLimitMB": 1024,
        "volume.max": 100,
        "volume.minFreeSpace": 0,
        "s3.config": folder / "identities.json",
        "s3.key.file": key,
        "s3.cert.file": certificate,
        "s3.port.iceberg": 0,
    } | ports
    environment = {
        name: value
        for name, value in os.environ.items()
        if not name.startswith("AWS_") and not name.lower().endswith("_proxy")
    }
    command = ["setpriv", "--pdeathsig", "KILL", str(weed), "server", "-s3"]
    command += [f"-{name}={value}" for name, value in flags.items()]
    with log.open("wb") as output:
        # Otherwise each new bucket takes seven volumes.
        growth = {"WEED_MASTER_VOLUME_GROWTH_COPY_1": "1"}
        process = subprocess.Popen(
            command, cwd=folder, env=environment | growth, stdout=output, stderr=output
        )
    try:
        endpoint = f"http://127.0.0.1:{ports['s3.port']}"
        wait_until_it_answers(f"{endpoint}/status", process, log)
        environment |= {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ACCESS_KEY_ID": KEY_ID,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_CONFIG_FILE": str(folder / "no-config"),
            "AWS_SHARED_CREDENTIALS_FILE": str(folder / "no-credentials"),
            "AWS_EC2_METADATA_DISABLED": "true",
        }
        yield Server(ports["s3.port"], ports["s3.port.https"], certificate, environment)
    finally:
        process.kill()
        process.wait()
        for part in ("filer", "s3", "master", "volume"):
            for name in (f"{part}-{ports[f'{part}.port']}", f"{part}-grpc-{ports[f'{part}.port.grpc']}"):
                Path(f"/tmp/seaweedfs-{name}.sock").unlink(missing_ok=True)
