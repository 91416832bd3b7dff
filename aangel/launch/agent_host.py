"""The client's end of a host whose nodes an agent starts, however that got there."""

from aangel.launch.local import print_log
from aangel.launch.supervisor import Listen, Log, Placement
from aangel.net.connection import Connection
from aangel.node.settings import NetworkOptions


class AgentHost:
    name: str
    replaceable = False
    _agent: Connection

    @property
    def lost(self) -> str | None:
        return f"host {self.name} is lost: {self._agent.loss}" if self._agent.loss else None

    def listen(self, on_address: Listen, on_exit: Listen, on_log: Log) -> None:
        self._on_address, self._on_exit, self._on_log = on_address, on_exit, on_log

    async def start(self, node: Placement) -> None:
        await self._agent.call("start", node)

    def kill(self, name: str) -> None:
        self._agent.notify("kill", name)

    def tell_master(self, address: str) -> None:
        self._agent.notify("master", address)

    def on_address(self, _: Connection, name: str, generation: int, address: str) -> None:
        self._on_address(name, generation, address)

    def on_exit(self, _: Connection, name: str, generation: int, cause: str) -> None:
        self._on_exit(name, generation, cause)

    def on_log(self, _: Connection, name: str, line: str) -> None:
        print_log(f"{name} on {self.name}", line)
        self._on_log(name, line)

    async def _set_up(self, secret: str, options: NetworkOptions, address: str) -> None:
        flags = [f"--node-timeout={options.node_timeout}", f"--announce={address}"]
        flags += [f"--bind={options.bind}"] * bool(options.bind)
        flags += ["--ports={}-{}".format(*options.ports)] if options.ports else []
        flags += ["--trusted-network"] * options.trusted_network
        await self._agent.call("set_up", secret, options.node_timeout, flags)
