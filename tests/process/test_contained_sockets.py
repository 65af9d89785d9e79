"""A contained run reaches its own sockets and no others. Every server here is a mock on this machine."""

import contextlib
import os
import socket
import threading
from socket import AF_INET, AF_UNIX, SOCK_DGRAM, SOCK_STREAM

import pytest

from process_support import contained, mock_server
from support import wait_for

SENDERS = {
    "tcp": (AF_INET, SOCK_STREAM, "s.connect(address); s.sendall(b'move')"),
    "udp": (AF_INET, SOCK_DGRAM, "s.sendto(b'move', address)"),
    "connected udp": (AF_INET, SOCK_DGRAM, "s.connect(address); s.send(b'move')"),
    "sendmsg": (AF_INET, SOCK_DGRAM, "s.sendmsg([b'move'], [], 0, address)"),
    "unix": (AF_UNIX, SOCK_STREAM, "s.connect(address); s.sendall(b'move')"),
    "unix datagram": (AF_UNIX, SOCK_DGRAM, "s.sendto(b'move', address)"),
    "abstract": (AF_UNIX, SOCK_STREAM, "s.connect(address); s.sendall(b'move')"),
}


def sent(tmp_path, way, **options):
    family, kind, code = SENDERS[way]
    (project := tmp_path / "project").mkdir(exist_ok=True)
    path = f"\0robot-{os.getpid()}" if way == "abstract" else f"{tmp_path}/{len(options)}"
    with mock_server(path if family == AF_UNIX else ("127.0.0.1", 0), family, kind) as (address, received):
        done = contained(
            project, f"import socket; address = {address!r}; s = socket.socket({family}, {kind}); {code}", **options
        )
    return done.run.exit_code, done.options, received


@pytest.mark.parametrize("way", SENDERS)
def test_a_server_is_reached_only_with_allow_network(tmp_path, way):
    assert sent(tmp_path, way) == (1, {"--allow-network"}, [])
    assert sent(tmp_path, way, network=True) == (0, set(), [b"move"])


@pytest.mark.parametrize("way", ["tcp", "udp", "connected udp", "unix"])
def test_in_a_second_run_a_message_seems_to_be_sent_and_is_not(tmp_path, way):
    assert sent(tmp_path, way, pretend=True) == (0, {"--allow-network"}, [])


@pytest.mark.parametrize(
    "address", ["('127.0.0.1', 0)", "('localhost', 0)", "'own.socket'", "None", r"'\0own-' + str(os.getpid())"]
)
def test_its_processes_reach_one_another(tmp_path, address):
    code = f"""
import os
from multiprocessing.connection import Client, Listener
listener = Listener({address})
if os.fork():
    print(listener.accept().recv())
else:
    Client(listener.address).send("hello")
    os._exit(0)
"""
    done = contained(tmp_path, code)
    assert (done.output, done.run.refusals) == ("hello\n", [])


@pytest.mark.parametrize("waiting", ["pass", "s.settimeout(60)"])
def test_a_program_that_connects_to_it_is_not_let_in(tmp_path, waiting):
    (project := tmp_path / "project").mkdir()
    port, received = tmp_path / "port", []

    def robot():
        number = int(wait_for(lambda: port.exists() and port.read_text()))
        with socket.create_connection(("127.0.0.1", number)) as connection, contextlib.suppress(ConnectionError):
            received.append(connection.recv(99))

    (calling := threading.Thread(target=robot)).start()
    code = (
        f"import socket; s = socket.create_server(('127.0.0.1', 0)); open('{port}', 'w').write(str(s.getsockname()[1]))"
    )
    done = contained(project, f"{code}; {waiting}; s.accept()[0].sendall(b'move')", writable=(port,))
    calling.join()
    assert (done.run.exit_code, done.options, any(received)) == (1, {"--allow-network"}, False)


def test_a_raw_socket_such_as_a_can_bus_is_refused(tmp_path):
    done = contained(tmp_path, "import socket; socket.socket(socket.AF_CAN, socket.SOCK_RAW, socket.CAN_RAW)")
    assert [refusal.action for refusal in done.run.refusals] == ["a raw socket (AF_CAN)"]
