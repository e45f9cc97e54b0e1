"""Runs the code that each connection sends, and keeps its variables in memory."""
import contextlib, io, json, os, socket, ssl, subprocess, threading, time

listener = socket.create_server(("127.0.0.1", 8000))
if os.fork():
    os._exit(0)
os.setsid()
while True:
    conn, _ = listener.accept()
    with conn, conn.makefile() as lines, contextlib.redirect_stdout(io.StringIO()) as out:
        try:
            exec(json.loads(lines.readline()))
        except Exception as error:
            print(type(error).__name__, error)
        conn.sendall(out.getvalue().encode())
