"""A DNS server on loopback, whose records a test sets."""

import socketserver
import threading
from contextlib import contextmanager

import dns.message
import dns.rcode
import dns.rdatatype
import dns.rrset


class Handler(socketserver.BaseRequestHandler):
    def handle(self):
        data, socket = self.request
        query = dns.message.from_wire(data)
        (question,), reply = query.question, dns.message.make_response(query)
        name, kind = question.name.to_text(omit_final_dot=True), dns.rdatatype.to_text(question.rdtype)
        if self.server.failing:
            reply.set_rcode(dns.rcode.SERVFAIL)
        elif name not in self.server.records:
            reply.set_rcode(dns.rcode.NXDOMAIN)
        elif values := self.server.records[name].get(kind):
            reply.answer.append(dns.rrset.from_text(question.name, 0, "IN", kind, *values))
        socket.sendto(reply.to_wire(max_size=60_000), self.client_address)


@contextmanager
def dns_server():
    """`records` maps a name, and then a type such as "A", to a list of values."""
    with socketserver.UDPServer(("127.0.0.1", 0), Handler) as server:
        server.records, server.failing = {}, False
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield server
        finally:
            server.shutdown()


def list_pods(server, *pods):
    """Have `dns://vllm.test` lead to these simulators."""
    ports = [pod.url.rpartition(":")[2] for pod in pods]
    server.records = {f"pod-{port}.test": {"A": ["127.0.0.1"]} for port in ports}
    server.records |= {"vllm.test": {"SRV": [f"0 0 {port} pod-{port}.test." for port in ports]}} if pods else {}
