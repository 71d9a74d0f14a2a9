"""A cursor over DWARF's encodings."""


class Reader:
    """Little-endian, with 32-bit lengths, as LLVM writes them."""

    def __init__(self, data: bytes, position: int = 0) -> None:
        self.data = data
        self.position = position

    def number(self, size: int, signed: bool = False) -> int:
        self.position += size
        field = self.data[self.position - size : self.position]
        return int.from_bytes(field, "little", signed=signed)

    def leb128(self, signed: bool = False) -> int:
        value = shift = 0
        while True:
            byte = self.data[self.position]
            self.position += 1
            value |= (byte & 0x7F) << shift
            shift += 7
            if byte < 0x80:
                return value - (1 << shift) if signed and byte & 0x40 else value

    def string(self) -> str:
        start, self.position = self.position, self.data.index(0, self.position) + 1
        return self.data[start : self.position - 1].decode(errors="replace")
