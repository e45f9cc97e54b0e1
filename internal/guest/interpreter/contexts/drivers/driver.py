"""The driver of a Python context. parser.go describes its frames."""

from __future__ import annotations

import sys

# The code's folder must not shadow what the driver imports.
FOLDER_ON_PATH = sys.path[:1] == [""]
if FOLDER_ON_PATH:
    del sys.path[0]

import ast
import base64
import builtins
import importlib.machinery
import importlib.util
import io
import json
import linecache
import math
import os
import signal
import threading
import traceback
import types
import warnings

MARKER = b"\x1e" + sys.argv.pop().encode()
PIECE = 4000
MAX_ERROR_TEXT = 256 << 10
MAX_CELLS = 100_000  # of a table, list or dict that is also given as data
BACKEND = "glassroom_matplotlib"
PID = os.getpid()

# Media type: the result's field, and the method that offers it.
FORMS = {
    "text/plain": ("text", None),
    "text/html": ("html", "_repr_html_"),
    "text/markdown": ("markdown", "_repr_markdown_"),
    "text/latex": ("latex", "_repr_latex_"),
    "image/svg+xml": ("svg", "_repr_svg_"),
    "image/png": ("png", "_repr_png_"),
    "image/jpeg": ("jpeg", "_repr_jpeg_"),
    "application/pdf": ("pdf", "_repr_pdf_"),
    "application/json": ("json", "_repr_json_"),
    "application/javascript": ("javascript", "_repr_javascript_"),
}


class Wire:
    """Keeps copies of the standard streams, which the code may then redirect or close."""

    def __init__(self) -> None:
        self.requests = os.fdopen(os.dup(0), "rb")
        self.out, self.err = os.dup(1), os.dup(2)
        self.lock = threading.RLock()
        with open(os.devnull) as null:
            os.dup2(null.fileno(), 0)
        sys.stdout = sys.__stdout__ = self.text_stream(1)
        sys.stderr = sys.__stderr__ = self.text_stream(2)

    @staticmethod
    def text_stream(fd: int) -> io.TextIOBase:
        return open(fd, "w", buffering=1, encoding="utf-8", errors="backslashreplace", closefd=False)

    def flush(self) -> None:
        for fd in self.out, self.err:
            os.set_blocking(fd, True)  # a child may have changed it
        for stream in sys.stdout, sys.stderr, sys.__stdout__, sys.__stderr__:
            try:
                stream.flush()
            except Exception:
                pass  # the code closed or replaced it

    def mark(self, kind: bytes) -> None:
        self.flush()
        for fd in self.err, self.out:
            os.write(fd, MARKER + kind + b"\n")

    def send(self, kind: bytes, message: dict[str, object]) -> None:
        if os.getpid() != PID:
            return  # a forked child's pieces would mix with ours
        data = json.dumps(message).encode()
        self.flush()
        with self.lock:
            for at in range(0, len(data), PIECE):
                os.write(self.out, MARKER + (b"+" if at else b"<") + data[at : at + PIECE] + b"\n")
            os.write(self.out, MARKER + kind + b"\n")


wire = Wire()


def jsonable(value: object, room: list[int]) -> object:
    """Copies value as strict JSON. It raises OverflowError once room[0] values are used."""
    room[0] -= 1
    if room[0] < 0:
        raise OverflowError
    if isinstance(value, float):
        return value if math.isfinite(value) else None
    if value is None or isinstance(value, (str, int)):
        return value
    if isinstance(value, dict):
        return {str(key): jsonable(item, room) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [jsonable(item, room) for item in value]
    if is_a(value, "numpy", "number") or is_a(value, "numpy", "bool_"):
        item = value.item()
        return jsonable(item, room) if isinstance(item, (int, float)) else str(item)
    if type(value).__name__ in ("NAType", "NaTType"):
        return None
    return str(value)


def is_a(value: object, module: str, name: str) -> bool:
    """Is isinstance, for a class whose module is imported only if the code did so."""
    return isinstance(value, getattr(sys.modules.get(module), name, ()))


def show(bundle: dict[str, object], value: object = None, main: bool = False) -> None:
    """Sends a result, given its forms by media type and, if known, the value itself."""
    result: dict[str, object] = {"is_main_result": main}
    extra: dict[str, object] = {}
    for media, content in bundle.items():
        field = FORMS.get(media, (None,))[0]
        if isinstance(content, bytes):
            textual = field not in (None, "png", "jpeg", "pdf")
            content = content.decode(errors="replace") if textual else base64.b64encode(content).decode()
        (result if field else extra)[field or media] = jsonable(content, [sys.maxsize])
    if extra:
        result["extra"] = extra
    try:
        if is_a(value, "pandas", "DataFrame") and value.size <= MAX_CELLS:
            result["data"] = jsonable({name: column.tolist() for name, column in value.items()}, [sys.maxsize])
        elif isinstance(value, (list, dict)) and "json" not in result:
            result["json"] = jsonable(value, [MAX_CELLS])
    except Exception:
        pass  # too large, too deep or unprintable: the other forms will do
    if "png" not in result and is_a(value, "matplotlib.figure", "Figure"):
        result["png"] = base64.b64encode(render(value)).decode()
    wire.send(b"R", result)


def fail(error: BaseException) -> None:
    """Sends an exception, with only the frames from the code's own onwards."""
    report = traceback.TracebackException(type(error), error, error.__traceback__)
    frames = [frame for frame in report.stack if frame.filename != "<glassroom>"]
    while frames and not frames[0].filename.startswith(("<cell-", "<ipython-input-")):
        del frames[0]
    report.stack[:] = frames
    try:
        value = str(error)
    except Exception:
        value = "<unprintable>"
    text = "".join(report.format())
    wire.send(b"F", {"name": type(error).__name__, "value": value[:MAX_ERROR_TEXT], "traceback": text[-MAX_ERROR_TEXT:]})


def render(figure: object) -> bytes:
    """Draws a matplotlib figure, and closes it so that it is shown once."""
    image = io.BytesIO()
    try:
        figure.savefig(image, format="png", bbox_inches="tight")
    finally:
        if "matplotlib.pyplot" in sys.modules:
            sys.modules["matplotlib.pyplot"].close(figure)
    return image.getvalue()


def show_figures(*_: object, **__: object) -> None:
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot and pyplot.get_fignums() and BACKEND in pyplot.get_backend():
        for figure in [pyplot.figure(number) for number in pyplot.get_fignums()]:
            show({"text/plain": repr(figure)}, figure)


class MatplotlibHook:
    """Makes show_figures matplotlib's backend when that is imported. MPLBACKEND would reach children too."""

    def find_spec(self, name: str, *_: object) -> importlib.machinery.ModuleSpec | None:
        if name == BACKEND:
            return importlib.util.spec_from_loader(name, self)
        if name != "matplotlib" or "MPLBACKEND" in os.environ:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name)
        if spec and spec.loader:
            load = spec.loader.exec_module

            def load_and_choose(module: types.ModuleType) -> None:
                load(module)
                module.rcParams["backend"] = "module://" + BACKEND

            spec.loader.exec_module = load_and_choose
        return spec

    def create_module(self, _: importlib.machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        from matplotlib.backend_bases import FigureManagerBase
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        class Manager(FigureManagerBase):
            def show(self) -> None:
                show({"text/plain": repr(self.canvas.figure)}, self.canvas.figure)

        class Canvas(FigureCanvasAgg):
            manager_class = Manager

        module.FigureCanvas, module.FigureManager, module.show = Canvas, Manager, show_figures


class PlainShell:
    """Runs code where there is no IPython."""

    def __init__(self) -> None:
        self.main = sys.modules["__main__"] = types.ModuleType("__main__")
        self.main.__builtins__ = builtins
        self.flags = getattr(ast, "PyCF_ALLOW_TOP_LEVEL_AWAIT", 0)
        self.count = 0
        self.loop = None
        builtins.display = self.display

    def display(self, *values: object) -> None:
        for value in values:
            show(self.forms(value), value)

    @staticmethod
    def forms(value: object) -> dict[str, object]:
        def offered(method: str, **arguments: None) -> object:
            if not hasattr(type(value), method):
                return None
            try:
                content = getattr(value, method)(**arguments)
            except NotImplementedError:
                return None
            except Exception as error:
                print(f"{type(value).__name__}.{method} failed: {error!r}", file=sys.stderr)
                return None
            return content[0] if isinstance(content, tuple) else content  # the second is metadata

        bundle = {media: offered(method) for media, (_, method) in FORMS.items() if method}
        bundle["text/plain"] = repr(value)
        bundle.update(offered("_repr_mimebundle_", include=None, exclude=None) or {})
        return {media: content for media, content in bundle.items() if content is not None}

    def run(self, code: str) -> None:
        self.count += 1
        name = f"<cell-{self.count}>"
        linecache.cache[name] = (len(code), None, code.splitlines(True), name)
        tree = compile(code, name, "exec", self.flags | ast.PyCF_ONLY_AST, dont_inherit=True)
        parts = [(tree, "exec")]
        if tree.body and isinstance(tree.body[-1], ast.Expr):
            parts.append((ast.Expression(tree.body.pop().value), "eval"))
        for part in [compile(node, name, mode, self.flags, dont_inherit=True) for node, mode in parts]:
            value = self.evaluate(part)
        if value is not None and not code.rstrip().endswith(";"):
            self.main._ = value
            show(self.forms(value), value, main=True)

    def evaluate(self, part: types.CodeType) -> object:
        value = eval(part, vars(self.main))
        if not part.co_flags & 0x80:  # inspect.CO_COROUTINE, without the cost of its import
            return value
        import asyncio

        self.loop = self.loop or asyncio.new_event_loop()
        task = self.loop.create_task(value)
        try:
            return self.loop.run_until_complete(task)
        finally:
            task.cancel()  # if interrupted, it must not go on in a later execution


class IPythonShell:
    """Runs code in IPython, for its magics, shell escapes and formatters."""

    def __init__(self) -> None:
        from IPython.core.displayhook import DisplayHook
        from IPython.core.displaypub import DisplayPublisher
        from IPython.core.interactiveshell import InteractiveShell
        from traitlets.config import Config

        class Hook(DisplayHook):
            def write_output_prompt(self) -> None:
                pass

            def compute_format_data(self, result: object) -> tuple[dict[str, object], dict[str, object]]:
                bundle, metadata = super().compute_format_data(result)
                if bundle:
                    show(bundle, result, main=True)
                return bundle, metadata

            def write_format_data(self, *_: object, **__: object) -> None:
                pass

            def finish_displayhook(self) -> None:
                self._is_active = False

        class Publisher(DisplayPublisher):
            def publish(self, data: dict[str, object], *_: object, **__: object) -> None:
                show(data)

            def clear_output(self, wait: bool = False) -> None:
                pass

        class Shell(InteractiveShell):
            system = InteractiveShell.system_raw  # children write to our own streams

            def showtraceback(self, exc_tuple: tuple[type, BaseException, object] | None = None, *_: object, **__: object) -> None:
                error = (exc_tuple or sys.exc_info())[1]
                if error is not None:
                    fail(error)

            def showsyntaxerror(self, *_: object, **__: object) -> None:
                self.showtraceback()

            showindentationerror = showsyntaxerror

            def show_usage_error(self, error: BaseException) -> None:
                fail(error)

            def enable_gui(self, gui: str | None = None) -> None:
                pass  # `%matplotlib inline` asks

            def init_virtualenv(self) -> None:
                pass

        warnings.filterwarnings("ignore", "To exit: use")
        config = Config()
        config.HistoryManager.enabled = False
        self.shell = Shell.instance(config=config, displayhook_class=Hook, display_pub_class=Publisher)
        self.shell.display_formatter.active_types = self.shell.display_formatter.format_types
        self.shell.display_formatter.formatters["image/png"].for_type_by_name("matplotlib.figure", "Figure", render)

    def run(self, code: str) -> None:
        self.shell.run_cell(code, store_history=True)


def choose_shell() -> PlainShell | IPythonShell:
    if os.environ.get("GLASSROOM_IPYTHON") != "0" and importlib.util.find_spec("IPython"):
        try:
            return IPythonShell()
        except Exception:
            pass  # a broken IPython is as good as none
    return PlainShell()


class Interrupts:
    """Lets SIGINT raise only inside a with block. Ignoring it outside would be inherited by children."""

    def __init__(self) -> None:
        self.armed = False
        signal.signal(signal.SIGINT, self.handle)

    def handle(self, *_: object) -> None:
        if self.armed:
            raise KeyboardInterrupt

    def __enter__(self) -> None:
        self.armed = True

    def __exit__(self, *_: object) -> None:
        self.armed = False
        signal.signal(signal.SIGINT, self.handle)


def execute(shell: PlainShell | IPythonShell, interrupts: Interrupts, code: str, env: dict[str, str]) -> None:
    before = {name: os.environ.get(name) for name in env}
    try:
        with interrupts:
            wire.mark(b"B")
            os.environ.update(env)
            try:
                shell.run(code)
            finally:
                show_figures()
    except BaseException as error:
        fail(error)
    if os.getpid() != PID:  # the code forked, and this is the child
        wire.flush()
        os._exit(0)
    for name, value in before.items():
        if value is None:
            os.environ.pop(name, None)
        else:
            os.environ[name] = value


def main() -> None:
    interrupts = Interrupts()
    sys.meta_path.insert(0, MatplotlibHook())
    shell = choose_shell()
    # The stock exit() closes stdin first, and IPython's needs a front end.
    builtins.exit = builtins.quit = sys.exit
    vars(sys.modules["__main__"]).update(exit=sys.exit, quit=sys.exit)
    if FOLDER_ON_PATH:
        sys.path.insert(0, "")
    wire.mark(b"E")
    for line in wire.requests:
        request = json.loads(line)
        execute(shell, interrupts, request["code"], request.get("env", {}))
        wire.mark(b"E")
    os._exit(0)  # without waiting for the code's threads


main()
