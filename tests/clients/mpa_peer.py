"""An iWARP peer of rping, written apart from the product: mpa_peer.py ROLE ADDRESS PORT.

It speaks MPA revision 1 and, in most roles, misbehaves.
"""

import socket
import struct
import sys
import time

REQUEST, REPLY = b"MPA ID Req Frame", b"MPA ID Rep Frame"
MARKERS, CRC = 0x80, 0x40
WRITE, READ_REQUEST, READ_RESPONSE, SEND, TERMINATE = 0, 1, 2, 3, 7
TIMEOUT = 60


def crc32c(data: bytes) -> bytes:
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    return struct.pack("<I", crc ^ 0xFFFFFFFF)


def fpdu(segment: bytes) -> bytes:
    framed = struct.pack(">H", len(segment)) + segment + bytes(-(len(segment) + 2) % 4)
    return framed + crc32c(framed)


def send_fpdu(number: int, payload: bytes) -> bytes:
    return fpdu(struct.pack(">BBIIII", 0x41, 0x40 | SEND, 0, 0, number, 0) + payload)


def start_frame(key: bytes, flags: int) -> bytes:
    return key + struct.pack(">BBH", flags, 1, 0)


class Stream:
    def __init__(self, sock: socket.socket, markers: bool = False) -> None:
        self.send, self.read = sock.sendall, sock.makefile("rb").read
        self.markers = markers
        self.position = 0

    def word(self, frame: bytearray) -> bytes:
        """Reads four bytes. They, and any marker before them, are added to `frame`."""
        if self.markers and self.position % 512 == 0:
            begins_with_marker = (self.position - len(frame)) % 512 == 0
            expected = len(frame) - 4 * begins_with_marker if frame else 0
            frame += self.read(4)
            assert frame[-4:] == struct.pack(">I", expected), "a marker is wrong"
            self.position += 4
        frame += self.read(4)
        self.position += 4
        return bytes(frame[-4:])

    def segment(self, opcode: int) -> bytes:
        frame = bytearray()
        data = self.word(frame)
        length = int.from_bytes(data[:2], "big")
        while len(data) < 2 + length:
            data += self.word(frame)
        assert self.word(frame) == crc32c(frame[:-4]), "a CRC is wrong"
        assert data[3] & 0xF == opcode, f"the opcode is {data[3] & 0xF}, not {opcode}"
        return data[2:2 + length]


def dial(address: tuple[str, int], flags: int = CRC) -> Stream:
    stream = Stream(socket.create_connection(address, TIMEOUT), bool(flags & MARKERS))
    stream.send(start_frame(REQUEST, flags))
    assert stream.read(20) == start_frame(REPLY, CRC)
    return stream


def hold() -> None:
    print("holding", flush=True)
    time.sleep(TIMEOUT)


def markers(address: tuple[str, int]) -> None:
    """One round of rping: the server reads a buffer of ours, and writes it back."""
    text = bytes(65 + i % 26 for i in range(2999)) + b"\0"
    buffer = struct.pack(">QII", 0x1000, 0x77, len(text))
    stream = dial(address, CRC | MARKERS)
    stream.send(send_fpdu(1, buffer))
    sink = stream.segment(READ_REQUEST)[18:30]
    stream.send(fpdu(bytes([0xC1, 0x40 | READ_RESPONSE]) + sink + text))
    stream.segment(SEND)
    stream.send(send_fpdu(2, buffer))
    echo = b""
    while len(echo) < len(text):
        echo += stream.segment(WRITE)[14:]
    stream.segment(SEND)
    assert echo == text
    print(f"echoed {len(echo)} bytes")


def old(address: tuple[str, int]) -> None:
    """A server that hangs up on any revision but 1."""
    with socket.create_server(address) as listener:
        listener.settimeout(TIMEOUT)
        with listener.accept()[0] as first:
            assert first.recv(512)[17] == 2
        stream = Stream(listener.accept()[0])
    assert stream.read(20) == start_frame(REQUEST, CRC)
    stream.send(start_frame(REPLY, CRC))
    print(f"received a SEND of {len(stream.segment(SEND)) - 18} bytes")


def deaf(address: tuple[str, int]) -> None:
    with socket.create_server(address):
        hold()


def nuisance(address: tuple[str, int]) -> None:
    """Sends what is not MPA, then leaves more handshakes unfinished than the server has files."""
    for garbage in (b"GET / HTTP/1.0\r\n\r\n", REQUEST + b"\0\x09\0\0", REQUEST + b"\0\1\xff\xff"):
        with socket.create_connection(address, TIMEOUT) as sock:
            sock.sendall(garbage)
            assert sock.recv(1) == b""
    held = [socket.create_connection(address, TIMEOUT) for _ in range(200)]
    for index, sock in enumerate(held):
        sock.sendall(start_frame(REQUEST, CRC)[: index % 20])
    hold()


def stall(address: tuple[str, int]) -> None:
    stream = dial(address)
    stream.send(send_fpdu(1, bytes(16))[:25])
    hold()


def corrupt(address: tuple[str, int]) -> None:
    stream = dial(address)
    stream.send(send_fpdu(1, bytes(16))[:-4] + bytes(4))
    print("Terminate", stream.segment(TERMINATE)[18:20].hex())
    assert stream.read(1) == b""


if __name__ == "__main__":
    roles = {role.__name__: role for role in (markers, old, deaf, nuisance, stall, corrupt)}
    roles[sys.argv[1]]((sys.argv[2], int(sys.argv[3])))
