"""A webhook server on OpenSSL. It follows src/roles/tls_server.rs, and takes its Config as JSON."""

import json
import socket
import ssl
import struct
import sys
import threading
import time

config = json.loads(sys.argv[1])

context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
version = {"1.2": ssl.TLSVersion.TLSv1_2, "1.3": ssl.TLSVersion.TLSv1_3}[
    config["version"]
]
context.minimum_version = context.maximum_version = version
context.load_cert_chain(config["identity"]["cert"], config["identity"]["key"])
if config["only_p384"]:
    context.set_ecdh_curve("secp384r1")
if config["client_ca"]:
    context.verify_mode = (
        ssl.CERT_OPTIONAL
        if config["client_certificate_optional"]
        else ssl.CERT_REQUIRED
    )
    context.load_verify_locations(config["client_ca"])


def read_review(reader):
    length = 0
    while (line := reader.readline()) != b"\r\n":
        if not line:
            raise EOFError
        if line.lower().startswith(b"content-length:"):
            length = int(line.split(b":")[1])
    return json.loads(reader.read(length))


def allow(stream, review, spaces):
    response = {
        "uid": review["request"]["uid"],
        "allowed": True,
        "warnings": ["served by " + config["pod"]],
    }
    body = json.dumps(
        {
            "apiVersion": review["apiVersion"],
            "kind": review["kind"],
            "response": response,
        }
    )
    body += " " * spaces
    head = f"HTTP/1.1 200 OK\r\nContent-Type: application/json\r\nContent-Length: {len(body)}\r\n\r\n"
    # Two writes and so two records, as Python's own HTTP servers send them.
    stream.sendall(head.encode())
    stream.sendall(body.encode())


def converse(connection):
    connection.settimeout(config["idle_seconds"])
    with (
        context.wrap_socket(connection, server_side=True) as stream,
        stream.makefile("rb") as reader,
    ):
        while True:
            try:
                review = read_review(reader)
            except (TimeoutError, EOFError):
                return
            data = review["request"]["object"]["data"]
            handler, manner = data["handler"], json.loads(data.get("manner", "{}"))
            if manner.get("id"):
                print(f"call {manner['id']}.\n", end="", flush=True)
            time.sleep(manner.get("delay_ms", 0) / 1000)
            spaces = manner.get("spaces", 0)
            if handler == "allow":
                allow(stream, review, spaces)
            elif handler == "allow-late":
                time.sleep(1)
                allow(stream, review, spaces)
            elif handler == "hang":
                reader.read()
                return
            elif handler == "close":
                return
            elif handler == "reset":
                stream.setsockopt(
                    socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0)
                )
                return
            else:
                raise ValueError(f"this server has no handler {handler}")


host, port = config["listen"].rsplit(":", 1)
ipv6 = host.startswith("[")
listener = socket.create_server(
    (host.strip("[]"), int(port)),
    family=socket.AF_INET6 if ipv6 else socket.AF_INET,
    dualstack_ipv6=ipv6,
)
print("ready", flush=True)
while True:
    threading.Thread(target=converse, args=(listener.accept()[0],)).start()
