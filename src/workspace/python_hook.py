# Runs when Python starts in a workspace. It makes imports that lead into the user's checkout, as those of an
# editable install do, lead into the workspace. CHECKOUTS and WORKSPACE are defined above this text.
import os
import sys


def in_workspace(path):
    """The workspace's counterpart of a path in the checkout, or None."""
    if not isinstance(path, str) or not os.path.isabs(path):
        return None
    real = os.path.join(os.path.realpath(path), "")
    if real.startswith(os.path.join(WORKSPACE, "")) or "site-packages" in path.split(os.sep):
        return None
    for checkout in CHECKOUTS:
        prefix = os.path.join(checkout, "")
        if real.startswith(prefix) and not real.startswith(os.path.join(sys.base_prefix, "")):
            return os.path.normpath(os.path.join(WORKSPACE, real[len(prefix) :]))
    return None


def directory_finder(path):
    own = in_workspace(path)
    if own is None:
        raise ImportError(path)
    return sys.path_hooks[-1](own)


class WorkspaceFinder:
    """Stands before an editable install's own finder, and moves what that finds."""

    is_workspace_finder = True

    def __init__(self, finder):
        self.finder = finder

    def __getattr__(self, name):
        return getattr(self.finder, name)

    def find_spec(self, name, path=None, target=None):
        spec = self.finder.find_spec(name, path, target)
        own = spec and in_workspace(spec.origin)
        if not own:
            return spec
        from importlib.util import spec_from_file_location

        places = spec.submodule_search_locations
        places = places and [in_workspace(place) or place for place in places]
        return spec_from_file_location(name, own, submodule_search_locations=places) if os.path.exists(own) else None


def is_users_environment():
    for directory in sys.path:
        if "site-packages" not in directory.split(os.sep) or not os.path.isdir(directory):
            continue
        for name in os.listdir(directory):
            if name.endswith((".pth", "_finder.py")):
                with open(os.path.join(directory, name), "rb") as file:
                    text = file.read()
                if any(os.fsencode(checkout) in text for checkout in CHECKOUTS):
                    return True
    return False


def refuse_pip_in_users_environment():
    words = getattr(sys, "orig_argv", [])[1:4]
    runs_pip = any(os.path.basename(word).rstrip("0123456789.") == "pip" for word in words[:2])
    is_copy = os.path.exists(os.path.join(sys.prefix, COPY_MARKER))
    if runs_pip and {"install", "uninstall"} & set(words) and not is_copy and is_users_environment():
        sys.stderr.write(sys.prefix + " belongs to the user's checkout. Run the pip that is on PATH instead.\n")
        sys.stderr.flush()
        os._exit(1)


def redirect():
    sys.path[:] = [in_workspace(path) or path for path in sys.path]
    for index, finder in enumerate(sys.meta_path):
        is_pythons = getattr(finder, "__module__", "").startswith(("_frozen", "importlib", "_distutils", "_virtualenv"))
        if hasattr(finder, "find_spec") and not is_pythons and not hasattr(finder, "is_workspace_finder"):
            sys.meta_path[index] = WorkspaceFinder(finder)
    if not any(getattr(hook, "__name__", "") == "directory_finder" for hook in sys.path_hooks):
        sys.path_hooks.insert(0, directory_finder)


def run_next_sitecustomize():
    """This file hides the environment's own module of the same name."""
    here, own = os.path.dirname(__file__), sys.modules.pop(__name__)
    sys.path[:] = [path for path in sys.path if path != here]
    try:
        __import__(__name__)
    except ImportError:
        sys.modules[__name__] = own


if sys.version_info[0] >= 3:
    redirect()
    if __name__ == "sitecustomize":
        refuse_pip_in_users_environment()
        run_next_sitecustomize()
