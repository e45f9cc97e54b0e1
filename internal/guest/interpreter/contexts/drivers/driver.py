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
import functools
import importlib.machinery
import importlib.util
import io
import json
import linecache
import math
import os
import re
import signal
import site
import threading
import traceback
import types
import warnings
from collections.abc import Callable

MARKER = b"\x1e" + sys.argv.pop().encode()
PIECE = 4000
MAX_ERROR_TEXT = 256 << 10
MAX_CELLS = 100_000  # of a table, list or dict that is also given as data
MAX_SAVED_IMAGES = 20  # that one execution shows
CHART = "application/vnd.glassroom.chart"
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
    CHART: ("chart", None),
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


@functools.lru_cache(maxsize=None)
def charts() -> types.ModuleType:
    """Loads charts.py, whose source the loader in language.go has read."""
    module = types.ModuleType("glassroom_charts")
    exec(compile(globals()["CHARTS"], "<glassroom>", "exec"), vars(module))
    return module


def figure_forms(figure: object, **_: object) -> dict[str, object]:
    """Draws a matplotlib figure, and closes it so that it is shown once."""
    image = io.BytesIO()
    try:
        figure.savefig(image, format="png", bbox_inches="tight")
    finally:
        if "matplotlib.pyplot" in sys.modules:
            sys.modules["matplotlib.pyplot"].close(figure)
    forms: dict[str, object] = {"text/plain": repr(figure), "image/png": image.getvalue()}
    try:
        forms[CHART] = charts().describe(figure)
    except Exception:
        pass  # too large or too odd: the image will do
    return forms


def show_figure(figure: object, *_: object, **__: object) -> None:
    show(figure_forms(figure))


def show_figures(*_: object, **__: object) -> None:
    pyplot = sys.modules["matplotlib.pyplot"]
    for figure in [pyplot.figure(number) for number in pyplot.get_fignums()]:
        show_figure(figure)


def show_figures_left_open() -> None:
    """Leaves them to code that has chosen a backend of its own."""
    pyplot = sys.modules.get("matplotlib.pyplot")
    if pyplot and pyplot.get_fignums() and BACKEND in pyplot.get_backend():
        show_figures()


def adapt_matplotlib(module: types.ModuleType) -> None:
    if "MPLBACKEND" not in os.environ:  # to set that would reach children too
        module.rcParams["backend"] = "module://" + BACKEND


def adapt_figure(module: types.ModuleType) -> None:
    module.Figure._repr_mimebundle_, module.Figure.show = figure_forms, show_figure


def adapt_pyplot(module: types.ModuleType) -> None:
    module.show = show_figures


class Pillow:
    """Shows the images that the code shows, or saves under a name."""

    saved = 0  # in this execution

    @staticmethod
    def show(image: object, *_: object, **__: object) -> None:
        data = io.BytesIO()
        fits = image.mode in ("1", "L", "LA", "P", "RGB", "RGBA", "I;16")
        (image if fits else image.convert("RGB")).save(data, "PNG", compress_level=1)
        show({"text/plain": repr(image), "image/png": data.getvalue()})

    @classmethod
    def adapt(cls, module: types.ModuleType) -> None:
        save = module.Image.save

        @functools.wraps(save)
        def save_and_show(image: object, fp: object, *arguments: object, **options: object) -> None:
            save(image, fp, *arguments, **options)
            is_figure = sys._getframe(1).f_globals.get("__name__") == "matplotlib.image"  # it is shown with its chart
            if isinstance(fp, (str, os.PathLike)) and not is_figure and cls.saved < MAX_SAVED_IMAGES and os.getpid() == PID:
                cls.saved += 1
                try:
                    cls.show(image)
                except Exception:
                    pass  # the code asked only for the file

        module.Image.show, module.Image.save = cls.show, save_and_show


ADAPTERS: dict[str, Callable[[types.ModuleType], None]] = {
    "matplotlib": adapt_matplotlib,
    "matplotlib.figure": adapt_figure,
    "matplotlib.pyplot": adapt_pyplot,
    "PIL.Image": Pillow.adapt,
}


class NewPackages:
    """Python leaves out a folder of packages that is missing at its start, and the first `pip install` makes one."""

    def __init__(self) -> None:
        self.system = site.getsitepackages()
        own = [site.getusersitepackages()] if site.ENABLE_USER_SITE else []
        self.missing = [folder for folder in own + self.system[:1] if folder not in sys.path]

    def find(self) -> None:
        for folder in [folder for folder in self.missing if os.path.isdir(folder)]:
            self.missing = [other for other in self.missing if other != folder]
            sys.path.insert(next((i for i, other in enumerate(sys.path) if other in self.system), len(sys.path)), folder)
            sys.path_importer_cache.pop(folder, None)
            site.addsitedir(folder)  # for its .pth files


new_packages = NewPackages()


class ImportHook:
    """Adapts libraries as they are imported, and is itself matplotlib's backend."""

    def find_spec(self, name: str, path: list[str] | None = None, *_: object) -> importlib.machinery.ModuleSpec | None:
        if path is None:
            new_packages.find()
        if name == BACKEND:
            return importlib.util.spec_from_loader(name, self)
        if name not in ADAPTERS:
            return None
        spec = importlib.machinery.PathFinder.find_spec(name, path)
        if spec and isinstance(spec.loader, importlib.machinery.SourceFileLoader):
            load = spec.loader.exec_module

            def load_and_adapt(module: types.ModuleType) -> None:
                load(module)
                ADAPTERS[name](module)

            spec.loader.exec_module = load_and_adapt
        return spec

    def create_module(self, _: importlib.machinery.ModuleSpec) -> None:
        return None

    def exec_module(self, module: types.ModuleType) -> None:
        from matplotlib.backend_bases import FigureManagerBase
        from matplotlib.backends.backend_agg import FigureCanvasAgg

        class Manager(FigureManagerBase):
            def show(self) -> None:
                show_figure(self.canvas.figure)

        class Canvas(FigureCanvasAgg):
            manager_class = Manager

        module.FigureCanvas, module.FigureManager, module.show = Canvas, Manager, show_figures


class UsageError(Exception):
    """Has the name of IPython's error for an unknown magic."""


def run_escape(line: str) -> None:
    """Runs the few of IPython's !commands and %magics that code uses out of habit."""
    import shlex
    import subprocess

    name, _, rest = line.partition(" ")
    wire.flush()
    if line.startswith("!"):
        subprocess.call(line[1:], shell=True, executable=os.environ.get("SHELL"))
    elif name == "%pip":
        subprocess.call(f"{shlex.quote(sys.executable)} -m pip {rest}", shell=True)
    elif name == "%cd":
        os.chdir(os.path.expanduser(rest.strip() or "~"))
    elif name != "%matplotlib":
        raise UsageError(f"{name} needs IPython; run `%pip install ipython` and restart the context")


class PlainShell:
    """Runs code where there is no IPython."""

    def __init__(self) -> None:
        self.main = sys.modules["__main__"] = types.ModuleType("__main__")
        self.main.__builtins__ = builtins
        self.flags = getattr(ast, "PyCF_ALLOW_TOP_LEVEL_AWAIT", 0)
        self.count = 0
        self.loop = None
        builtins.display, builtins._glassroom_escape = self.display, run_escape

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

    def parse(self, code: str, name: str) -> ast.Module:
        """A line is an escape only if Python stumbles over it, so none in a string is taken for one."""
        lines = code.split("\n")
        while True:
            try:
                return compile("\n".join(lines), name, "exec", self.flags | ast.PyCF_ONLY_AST, dont_inherit=True)
            except SyntaxError as error:
                at = (error.lineno or 0) - 1
                escape = re.fullmatch(r"(\s*)([!%].*?)\r?", lines[at]) if 0 <= at < len(lines) else None
                if not escape:
                    raise
            command, last = escape[2], at
            while command.endswith("\\") and last + 1 < len(lines):
                last += 1
                command, lines[last] = command[:-1] + lines[last], ""
            lines[at] = f"{escape[1]}_glassroom_escape({command!r})"

    def run(self, code: str) -> None:
        indent = re.match(r"(?:[ \t]*\r?\n)*([ \t]*)(?=[^\s#])", code)
        if indent and indent[1]:  # as IPython does
            code = re.sub("(?m)^" + indent[1], "", code)
        self.count += 1
        name = f"<cell-{self.count}>"
        linecache.cache[name] = (len(code), None, code.splitlines(True), name)
        tree = self.parse(code, name)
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
            Pillow.saved = 0
            new_packages.find()
            try:
                shell.run(code)
            finally:
                show_figures_left_open()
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
    sys.meta_path.insert(0, ImportHook())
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
