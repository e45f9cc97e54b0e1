"""Points certifi, which reads no setting, at the sandbox's trusted roots."""

import os
import sys

# A container has this folder at another path.
_BUNDLE = os.path.join(os.path.dirname(os.path.dirname(os.path.abspath(__file__))), "ca-bundle.pem")


def _where() -> str:
    return _BUNDLE


def _contents() -> str:
    with open(_BUNDLE, encoding="ascii") as bundle:
        return bundle.read()


def _redirect(certifi: object) -> None:
    certifi.where, certifi.contents = _where, _contents


class _CertifiFinder:
    """Lets the usual finders load certifi, then changes its two functions."""

    def find_spec(self, name: str, path: "list[str] | None" = None, target: object = None) -> object:
        if name != "certifi":
            return None
        for finder in sys.meta_path:
            find = getattr(finder, "find_spec", None)
            spec = find(name, path, target) if find and finder is not self else None
            if spec is not None:
                # A file's loader is its own. Others, such as a zip's, are shared.
                if getattr(spec.loader, "name", None) == name:
                    self._patch(spec.loader)
                return spec
        return None

    @staticmethod
    def _patch(loader: object) -> None:
        load = loader.exec_module

        def exec_module(module: object) -> None:
            load(module)
            _redirect(module)

        loader.exec_module = exec_module


def _run_hidden_sitecustomize() -> None:
    """Imports the sitecustomize that Python would have run without this one."""
    here = os.path.dirname(os.path.abspath(__file__))
    sys.path[:] = [entry for entry in sys.path if entry != here]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if getattr(error, "name", __name__) != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if "certifi" in sys.modules:  # A .pth file has imported it.
    _redirect(sys.modules["certifi"])
else:
    sys.meta_path.insert(0, _CertifiFinder())
_run_hidden_sitecustomize()
