"""Keeps many parts of a kernel busy. Each job counts its rounds, and notes what it did not expect."""
import ctypes, fcntl, mmap, pty, select, urllib.request

rounds, surprises = {}, []


def job(work):
    def repeat():
        while True:
            try:
                work()
                rounds[work.__name__] += 1
            except Exception as error:
                surprises.append(f"{work.__name__}: {error!r}")
            time.sleep(0.005)

    rounds[work.__name__] = 0
    threading.Thread(target=repeat, daemon=True).start()


@job
def pipeline():
    assert subprocess.check_output("seq 2000 | sort -r | wc -l", shell=True) == b"2000\n"


@job
def terminal():
    master, slave = pty.openpty()
    with open(master, "rb", 0) as near, open(slave, "wb", 0) as far:
        far.write(b"x")
        assert near.read(1) == b"x"


@job
def descriptors():
    near, far = socket.socketpair()
    with near, far, open(os.memfd_create("m"), "w+b", 0) as file:
        file.write(b"m")
        socket.send_fds(near, [b"!"], [file.fileno()])
        time.sleep(0.005)
        with open(socket.recv_fds(far, 1, 1)[1][0]) as got, mmap.mmap(got.fileno(), 1) as view:
            assert view[:] == b"m"


@job
def loopback():
    with socket.create_server(("127.0.0.1", 0)) as server, socket.create_connection(server.getsockname()) as near:
        near.sendall(b"l" * 9000)
        with server.accept()[0] as far, select.epoll() as poll:
            poll.register(far, select.EPOLLIN)
            assert poll.poll() and far.recv(9000, socket.MSG_WAITALL) == b"l" * 9000


@job
def watching():
    libc = ctypes.CDLL(None)
    with open(libc.inotify_init(), "rb", 0) as events:
        libc.inotify_add_watch(events.fileno(), b"/home/user", 0x100)
        with open("/home/user/locked", "w") as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            os.unlink(file.name)
        assert b"locked" in events.read(999)


@job
def gateway():
    while True:
        try:
            assert urllib.request.urlopen("https://api.test", timeout=2).read() == b"hello"
            return
        except OSError:  # a restore ends the connection that was open
            pass


def settle():
    """Waits until every job has made two more rounds."""
    before, deadline = dict(rounds), time.time() + 40
    while (stuck := [name for name in rounds if rounds[name] < before[name] + 2]) and time.time() < deadline:
        time.sleep(0.01)
    print(stuck, surprises)
