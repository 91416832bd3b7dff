"""Hosts as network namespaces on one bridge, each with its own sshd. Needs root.

The client has a namespace too, so nothing here touches the machine's own network.
"""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
from pathlib import Path

from tests.support import AANGEL, ROOT, wait_until

SSHD = "/usr/sbin/sshd"


def unavailable() -> str | None:
    if sys.platform != "linux" or os.geteuid():
        return "needs root on Linux, for network namespaces"
    if not all(map(shutil.which, (SSHD, "ssh", "ip", "tc"))):
        return "needs the packages openssh-server and iproute2"
    probe = subprocess.run(["unshare", "--net", "--mount", "true"], capture_output=True)
    return "needs permission to make namespaces" if probe.returncode else None


def _run(*words) -> str:
    return subprocess.check_output([str(word) for word in words], text=True)


class Hosts(contextlib.ExitStack):
    """They are named h1, h2 and so on. None can see the client's `private` folder."""

    def __init__(self, folder: Path, count: int):
        super().__init__()
        self.folder, self.private = folder, folder / "private"
        self.names = [f"h{number}" for number in range(1, count + 1)]
        self._daemons = {}

    def __enter__(self):
        try:
            self._build()
        except BaseException:
            self.close()
            raise
        return self

    def address(self, name: str) -> str:
        return f"10.77.0.{10 + int(name[1:])}"

    def inside(self, name: str, *words) -> list[str]:
        return ["ip", "netns", "exec", self._namespace(name), *map(str, words)]

    def ip(self, name: str, command: str) -> None:
        _run("ip", "-n", self._namespace(name), *command.split())

    @property
    def login(self) -> list[str]:
        return ["--ssh", f"ssh -F {self.folder}/ssh_config", "--remote-python", sys.executable]

    def aangel(self, *words, names=None) -> list[str]:
        """A command of the client's."""
        where = ["--hosts", ",".join(names or self.names), *self.login]
        return self.inside("client", *AANGEL, *words[:2], *where, *words[2:])

    def pids(self, name: str) -> list[int]:
        """All but sshd itself."""
        found = map(int, _run("ip", "netns", "pids", self._namespace(name)).split())
        return [pid for pid in found if name == "client" or pid != self._daemons[name].pid]

    def private_of(self, name: str) -> Path:
        """What the host has at the path of `private`."""
        return Path(f"/proc/{self._daemons[name].pid}/root{self.private}")

    def runs_nodes(self, name: str) -> bool:
        with contextlib.suppress(OSError):
            lines = [Path(f"/proc/{pid}/cmdline").read_bytes() for pid in self.pids(name)]
            return any(b"aangel.node" in line for line in lines)
        return False

    def signal_all(self, name: str, stop: int) -> None:
        for pid in self.pids(name):
            with contextlib.suppress(ProcessLookupError):
                os.kill(pid, stop)

    def link(self, name: str, state: str) -> None:
        self.ip("client", f"link set to-{name} {state}")

    def shape(self, rate: str) -> None:
        for name in self.names:
            for place, device in ((name, "eth0"), ("client", f"to-{name}")):
                shaping = f"tc qdisc add dev {device} root tbf rate {rate} burst 256k latency 200ms"
                _run(*self.inside(place, *shaping.split()))

    def _namespace(self, name: str) -> str:
        return f"aangel-{os.getpid()}-{len(self.names)}-{name}"

    def _build(self):
        self.private.mkdir()
        Path("/run/sshd").mkdir(exist_ok=True)
        for key in ("user", "host"):
            _run("ssh-keygen", "-q", "-t", "ed25519", "-N", "", "-f", self.folder / key)
        for name in ("client", *self.names):
            _run("ip", "netns", "add", self._namespace(name))
            self.callback(_run, "ip", "netns", "delete", self._namespace(name))
            self.ip(name, "link set lo up")
        self.callback(self.signal_all, "client", signal.SIGKILL)
        for command in (
            "link add hub type bridge",
            "addr add 10.77.0.1/24 dev hub",
            "link set hub up",
        ):
            self.ip("client", command)
        for name in self.names:
            self._add(name)
        (self.folder / "known_hosts").write_text(
            "10.77.0.* " + (self.folder / "host.pub").read_text()
        )
        settings = [f"Host {name}\n HostName {self.address(name)}" for name in self.names]
        settings += [f"Host behind\n HostName {self.address('h2')}\n ProxyJump h1"]
        settings += [f"Host stranger\n HostName {self.address('h2')}\n HostKeyAlias unknown"]
        settings += [
            f"Host *\n IdentityFile {self.folder}/user\n BatchMode yes",
            f" UserKnownHostsFile {self.folder}/known_hosts",
        ]
        (self.folder / "ssh_config").write_text("\n".join(settings) + "\n")

    def _add(self, name: str):
        self.ip(
            "client",
            f"link add name to-{name} type veth peer name eth0 netns {self._namespace(name)}",
        )
        self.ip("client", f"link set to-{name} master hub up")
        self.ip(name, f"addr add {self.address(name)}/24 dev eth0")
        self.ip(name, "link set eth0 up")
        (temporary := self.folder / f"{name}-tmp").mkdir()
        cache = os.environ.get("AANGEL_CACHE", "")
        settings = {
            "HostKey": self.folder / "host",
            "AuthorizedKeysFile": self.folder / "user.pub",
            "PidFile": self.folder / f"{name}.pid",
            "StrictModes": "no",
            "SetEnv": f"TMPDIR={temporary} PYTHONPATH={ROOT} AANGEL_CACHE={cache}",
        }
        options = [f"-o{key}={value}" for key, value in settings.items()]
        hiding = ["sh", "-c", 'mount -t tmpfs none "$0" && exec "$@"', self.private]
        daemon = subprocess.Popen(
            self.inside(name, *hiding, SSHD, "-D", "-f", os.devnull, *options)
        )
        self._daemons[name] = self.enter_context(daemon)
        self.callback(daemon.kill)
        self.callback(self.signal_all, name, signal.SIGKILL)
        wait_until(settings["PidFile"].exists)
