"""Plain text, a record for each line."""

from airflow_pipeplugin.data.block import Block, Locate, Record, Rejected
from airflow_pipeplugin.data.sources.decoding import bad_byte
from airflow_pipeplugin.data.sources.textual import TextualSource, reject


class Text(TextualSource):
    name = "read_text"

    def parse(self, data: bytes, header: None, locate: Locate) -> Block:
        if len(data) > self.max_record_bytes:
            return self._parse_each(data, locate)
        try:
            text = data.decode()
        except UnicodeDecodeError:
            return self._parse_each(data, locate)
        lines = (text.replace("\r\n", "\n").replace("\r", "\n") if "\r" in text else text).split("\n")
        if not lines[-1]:
            lines.pop()
        return Block([{"text": line} for line in lines], range(len(lines)), locate)

    def _parse_each(self, data: bytes, locate: Locate) -> Block:
        records: list[Record] = []
        origins: list[int] = []
        bad: list[Rejected] = []
        for number, line in enumerate(self.lines(data, locate)):
            try:
                records.append({"text": line.rstrip(b"\r\n").decode()})
                origins.append(number)
            except UnicodeDecodeError as error:
                bad.append(reject(locate, number, bad_byte(error, self.encoding), line))
        return Block(records, origins, locate, bad)
