# Runs each line of its input, and answers with its value or its error.
import errno, mmap, os, sqlite3, sys
from pathlib import Path


def read(name):
    return Path(name).read_text()


def rows(name):
    """Writes to a database in WAL mode, which maps a file, through one connection, and counts through another."""
    writer, reader = sqlite3.connect(name, isolation_level=None), sqlite3.connect(name)
    writer.executescript("pragma journal_mode=wal; create table t (n)")
    for n in range(20):
        writer.execute("insert into t values (?)", (n,))
        assert reader.execute("select count(*) from t").fetchone() == (n + 1,)
    reader.close()
    writer.close()
    return n + 1


for line in sys.stdin:
    try:
        print(repr(eval(line)), flush=True)
    except OSError as error:
        print(errno.errorcode[error.errno], flush=True)
