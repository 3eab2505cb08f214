"""A RoCE v2 sender that owes nothing to softhca's code. It runs on a test host.

    roce_peer.py burst OWN PEER PORT...   one datagram for several ibv_ud_pingpong servers at once
    roce_peer.py raw OWN PEER PORT        one packet from source port 0; needs root
    roce_peer.py flush OWN PEER PORT      an RC FLUSH for an ibv_rc_pingpong server; needs a NAK
    roce_peer.py flood OWN PEER QP        more datagrams than a usual socket's buffer holds
    roce_peer.py garbage OWN PEER QP      packets that are malformed, or have a wrong ICRC
"""

import random
import socket
import struct
import sys
import zlib

ROCE_PORT = 4791
UDP_SEGMENT = 103
RC_ACKNOWLEDGE = 0x11
RC_FLUSH = 0x1C
UD_SEND_ONLY = 0x64
NAK_INVALID_REQUEST = 0x61
PINGPONG_QKEY = 0x11111111
GARBAGE_SIZES = [*range(80), 4200, 8000]


def with_icrc(packet: bytes, source: tuple[str, int], peer: str, identification: int) -> bytes:
    length = 8 + len(packet) + 4
    ip = struct.pack("!BBHHHBBH", 0x45, 255, 20 + length, identification, 0x4000, 255, 17, 0xFFFF)
    addresses = socket.inet_aton(source[0]) + socket.inet_aton(peer)
    udp = struct.pack("!4H", source[1], ROCE_PORT, length, 0xFFFF)
    masked = b"\xff" * 8 + ip + addresses + udp + packet[:4] + b"\xff" + packet[5:]
    return packet + struct.pack("<I", zlib.crc32(masked))


def meet_pingpong(own: str, peer: str, port: int) -> int:
    """Plays the client's part in the exchange of addresses, and returns the server's QP."""
    greeting = f"0000:000011:000000:{'0' * 20}ffff{socket.inet_aton(own).hex()}\0".encode()
    with socket.create_connection((peer, port), timeout=60) as connection:
        connection.sendall(greeting)
        answer = connection.recv(len(greeting), socket.MSG_WAITALL)
        connection.sendall(b"done\0")
    return int(answer.split(b":")[1], 16)


def ping(source: tuple[str, int], peer: str, port: int) -> bytes:
    qp = meet_pingpong(source[0], peer, port)
    headers = struct.pack("!BBH4I", UD_SEND_ONLY, 0, 0xFFFF, qp, 0, PINGPONG_QKEY, 0x11)
    return with_icrc(headers + bytes(64), source, peer, 7 * port % 65536)


def raw(own: str, peer: str, port: int) -> None:
    packet = ping((own, 0), peer, port)
    with socket.socket(socket.AF_INET, socket.SOCK_RAW, socket.IPPROTO_UDP) as sender:
        sender.sendto(struct.pack("!4H", 0, ROCE_PORT, 8 + len(packet), 0) + packet, (peer, 0))


def burst(sender: socket.socket, peer: str, ports: list[int]) -> None:
    packets = [ping(sender.getsockname(), peer, port) for port in ports]
    sender.setsockopt(socket.IPPROTO_UDP, UDP_SEGMENT, len(packets[0]))
    sender.sendto(b"".join(packets), (peer, ROCE_PORT))


def flush(sender: socket.socket, own: str, peer: str, port: int) -> None:
    with socket.socket(type=socket.SOCK_DGRAM) as receiver:
        receiver.bind((own, ROCE_PORT))
        receiver.settimeout(60)
        header = struct.pack("!BBHII", RC_FLUSH, 0, 0xFFFF, meet_pingpong(own, peer, port), 1 << 31)
        packet = with_icrc(header + bytes(20), sender.getsockname(), peer, 0)
        sender.sendto(packet, (peer, ROCE_PORT))
        # The server's own first SEND may come before the answer.
        answers = (receiver.recv(9000) for _ in range(100))
        answer = next(packet for packet in answers if packet[0] == RC_ACKNOWLEDGE)
        assert (answer[9:12], answer[12]) == (bytes(3), NAK_INVALID_REQUEST), answer.hex()


def flood(sender: socket.socket, peer: str, qp: int) -> None:
    headers = struct.pack("!BBH4I", UD_SEND_ONLY, 0, 0xFFFF, qp, 0, PINGPONG_QKEY, 0x11)
    packet = with_icrc(headers + bytes(4096), sender.getsockname(), peer, 0)
    for _ in range(500):
        sender.sendto(packet, (peer, ROCE_PORT))


def garbage(sender: socket.socket, peer: str, qp: int) -> None:
    chance = random.Random(1)
    for size in GARBAGE_SIZES:
        header = struct.pack("!BBHI", size // 4 % 32, 0, 0xFFFF, qp)
        sender.sendto((header + chance.randbytes(size))[:size], (peer, ROCE_PORT))


def main(mode: str, own: str, peer: str, *numbers: str) -> None:
    with socket.socket(type=socket.SOCK_DGRAM) as sender:
        sender.bind((own, 20000))
        if mode == "burst":
            burst(sender, peer, [int(number) for number in numbers])
        elif mode == "flush":
            flush(sender, own, peer, int(numbers[0]))
        elif mode == "flood":
            flood(sender, peer, int(numbers[0], 0))
        elif mode == "raw":
            raw(own, peer, int(numbers[0]))
        else:
            garbage(sender, peer, int(numbers[0], 0))


if __name__ == "__main__":
    main(*sys.argv[1:])
