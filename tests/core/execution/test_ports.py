import asyncio
import os
import socket
from contextlib import closing

import pytest

from muntin.core.protocol.pushes import SessionChangedPush
from muntin.sandbox.worker.tcp_table import is_peer_current_user
from muntin.tui.client.connectors import SshConnector
from muntin.tui.client.port_forwarder import SshPortForwarder
from tests.terminals import run_sshd

ECHO_SERVER = """\
import socket, sys
server = socket.create_server((sys.argv[1], 3000), family=socket.getaddrinfo(sys.argv[1], 0)[0][0])
while True:
    with server.accept()[0] as connection:
        connection.sendall(sys.argv[2].encode() + connection.makefile("rb").read())
"""


async def start_echo_server(tools, address, prefix):
    command = f"python3 - {address} {prefix} <<'EOF'\n{ECHO_SERVER}EOF"
    await tools("exec", command=command, background=True)
    return await tools.gateway.wait_until(lambda: tools.gateway.sessions[tools.session_key].ports)


async def exchange_data(port, data):
    reader, writer = await asyncio.open_connection("127.0.0.1", port)
    with closing(writer):
        writer.write(data)
        writer.write_eof()
        return await reader.read()


async def test_two_sessions_on_one_port_get_own_host_ports_until_killed(gateway, tools, project):
    (main_port,) = await start_echo_server(tools, "127.0.0.1", "main:")  # the proxy's port is not listed
    await tools.open_project(project)
    (project_port,) = await start_echo_server(tools, "0.0.0.0", "project:")
    data = os.urandom(2_000_000)
    assert await exchange_data(main_port.host_port, data) == b"main:" + data
    assert await exchange_data(project_port.host_port, b"x") == b"project:x"

    rows = (await gateway.run_cli("ports", "list", "--json")).json
    assert [(row["port"], row["url"]) for row in rows] == [(3000, main_port.url), (3000, project_port.url)]
    output = (await gateway.send_message("/ps", tools.session_key)).output
    assert "process 1 · python3 - 0.0.0.0" in output
    assert project_port.url in output

    await tools("process", action="kill", id=1)
    await gateway.wait_until(lambda: not gateway.sessions[tools.session_key].ports)
    assert gateway.sessions[tools.session_key].background_commands == ()
    with pytest.raises(ConnectionRefusedError):
        await exchange_data(project_port.host_port, b"")
    assert await start_echo_server(tools, "127.0.0.1", "again:") == (project_port,)
    await gateway.restart()
    assert (await gateway.run_cli("ports", "list", "--json")).json == []


async def test_forwarded_port_drops_connection_of_another_user(tools, monkeypatch):
    (port,) = await start_echo_server(tools, "127.0.0.1", "private")
    other_uid = os.geteuid() + 1
    with monkeypatch.context() as patch:
        patch.setattr(os, "geteuid", lambda: other_uid)
        assert await exchange_data(port.host_port, b"") == b""
    assert await exchange_data(port.host_port, b"") == b"private"


def test_closed_peer_socket_has_no_owner():
    with socket.create_server(("127.0.0.1", 0)) as server:
        with socket.create_connection(server.getsockname()) as client:
            endpoints = client.getsockname(), server.getsockname()
            assert is_peer_current_user(*endpoints)
        assert not is_peer_current_user(*endpoints)


async def test_host_ports_reach_only_listed_services_and_are_not_forwarded(gateway, tools):
    def send_greeting(reader, writer):
        writer.write(b"hello")
        writer.close()

    async with (
        await asyncio.start_server(send_greeting, "127.0.0.1", 0) as listed_server,
        await asyncio.start_server(send_greeting, "127.0.0.1", 0) as unlisted_server,
    ):
        listed_port, unlisted_port = (
            server.sockets[0].getsockname()[1] for server in (listed_server, unlisted_server)
        )
        tools.configure_defaults(f"sandbox.host_ports = [{listed_port}]")
        assert await tools.run_command(f"cat </dev/tcp/localhost/{listed_port}") == "hello"
        assert await tools.is_command_failing(f"cat </dev/tcp/localhost/{unlisted_port}")
        script = (
            "import socket; s = socket.socket(socket.AF_UNIX); s.connect('/run/muntin/tunnel.sock'); "
            f"s.send(b'host {unlisted_port}\\n'); print(s.recv(9))"
        )
        assert await tools.run_command(f'python3 -c "{script}"') == "b''"
        assert [port.port for port in await start_echo_server(tools, "127.0.0.1", "x")] == [3000]
    assert "nothing on the host listens" in await tools.run_command(f"cat </dev/tcp/localhost/{listed_port}")


async def test_ssh_client_gets_local_port_over_shared_connection(gateway, tools, tmp_path, monkeypatch):
    (remote_port,) = await start_echo_server(tools, "127.0.0.1", "far:")
    with run_sshd(tmp_path, gateway.home) as search_path:
        monkeypatch.setenv("PATH", search_path)
        connector = await asyncio.to_thread(SshConnector, "far")
        with (
            closing(connector),
            connector(False),
            closing(SshPortForwarder(connector.build_tunnel_command)) as forwarder,
        ):
            (tmp_path / "user").unlink()  # a second login would fail
            push = forwarder.translate_push(SessionChangedPush(gateway.sessions[tools.session_key]))
            (local_port,) = push.session.ports
            assert local_port.host_port != remote_port.host_port
            assert await exchange_data(local_port.host_port, b"x") == b"far:x"
