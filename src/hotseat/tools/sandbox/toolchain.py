"""The user's toolchain: the programs on PATH, and what each language's tools keep elsewhere.

A command's `HOME` is empty, so each tool is told by a variable where its files are.
"""

# os.path's tests return False where Path's raise, as at a folder that is closed to the user.
# ruff: noqa: PTH110, PTH113

import hashlib
import os
import re
import shutil
import sys
import tomllib
from base64 import urlsafe_b64encode
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import platformdirs
import tomli_w

from hotseat.tools.sandbox.layout import FileCopy, Layout
from hotseat.tools.sandbox.programs import Programs
from hotseat.tools.sandbox.secrets import read_start, version

_SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin:/usr/local/sbin:/usr/sbin:/sbin"
_LARGEST_CONFIG = 1 << 20
# The user's variables that choose a version or a compiler, and those that name a path.
_SETTINGS = re.compile(
    r"RUSTUP_TOOLCHAIN|RUSTFLAGS|GOFLAGS|GOTOOLCHAIN|CGO_ENABLED|CC|CXX|CONDA_DEFAULT_ENV"
    r"|UV_PYTHON|(PYENV|RBENV|NODENV|GOENV|ASDF_\w+)_VERSION"
)
_LOCATIONS = ("CONDA_PREFIX", "GOROOT", "JAVA_HOME")
_PROXIES = re.compile(r"(https?|all|no)_proxy", re.IGNORECASE)
_CERTIFICATES = ("SSL_CERT_FILE", "SSL_CERT_DIR", "REQUESTS_CA_BUNDLE", "NODE_EXTRA_CA_CERTS")
# With these, a tool uses what it has or fails at once, where it would try the network again.
_OFFLINE = {
    "CARGO_NET_OFFLINE": "true",
    "CONDA_OFFLINE": "true",
    "GOPROXY": "off",
    "npm_config_offline": "true",
    "PIP_RETRIES": "0",
    "UV_OFFLINE": "1",
}
_VERSION_MANAGERS = ("pyenv", "rbenv", "nodenv", "goenv")
_CARGO_TABLES = "alias build patch profile registries source target unstable".split()  # noqa: SIM905
_CARGO_CREDENTIALS = ("token", "secret-key", "credential-provider")
_USER_IN_URL = re.compile(r"(?<=://)[^/\s@]*:[^/\s]*@|(?<=https://)[^/\s]+@")


class Toolchain:
    """What a sandbox shows of the user's programs, and the environment in which they work.

    `base` is the sandbox without them. `mounts` has their paths. Of those, the `guessed` folders
    may hold anything, and `copies` are the files that are shown only in an edited form. `venv` is
    the project's virtual environment: the first of `venvs` that can be shown, or else Poetry's.

    With the network, tools get no downloaded packages of the user's, as they could not add to them.
    """

    def __init__(self, base: Layout, venvs: Sequence[Path]) -> None:
        self._home = Path.home()
        self._data = self._location("XDG_DATA_HOME", ".local/share")
        self._watched: dict[Path, tuple[int, ...] | None] = {}
        self._network = base.network
        self._programs = Programs(base, self._private_folders())
        folders = map(os.path.expanduser, [*os.get_exec_path(), *_SYSTEM_PATH.split(":")])
        self._path = [*dict.fromkeys(map(Path, folders))]  # bash, too, expands a `~` in PATH
        self.copies: dict[Path, FileCopy] = {}
        self.env = {} if base.network else dict(_OFFLINE)

        self._add_version_managers()
        self._add_pythons()
        self.venv = self._add_venv([*venvs, *self._poetry_venvs(base.root)])
        self._add_conda()
        self._add_rust()
        self._add_go()
        self._add("COREPACK_HOME", self._location("XDG_CACHE_HOME", ".cache") / "node/corepack")
        self._watch(*self._path)
        self.env["PATH"] = ":".join(map(str, filter(self._programs.add_folder, self._path)))
        self._watch(*self._programs.examined)
        self._keep_variables()
        self.mounts, self.guessed = self._programs.shown, self._programs.guessed

    def credentials(self) -> Iterator[Path]:
        """Yield the files and folders among the `mounts` that must be hidden, as they are now."""
        return self._programs.credentials()

    def is_current(self) -> bool:
        """Whether no program has been installed, edited or removed since it was found."""
        return all(_version(path) == known for path, known in self._watched.items())

    def overlaps(self, real: Path) -> bool:
        """Whether a real path lies in the toolchain, or holds a part of it."""
        parts = self.mounts.rules
        return any(real.is_relative_to(part) or part.is_relative_to(real) for part in parts)

    def _private_folders(self) -> list[Path]:
        """The folders in which programs of all kinds keep the user's files."""
        usual = (".local/share", ".local/state", ".config", ".cache", "Library/Application Support")
        chosen = (os.environ.get(f"XDG_{kind}_HOME") for kind in ("CONFIG", "DATA", "STATE"))
        return [self._home / name for name in (*usual, *filter(None, chosen))]

    def _add_version_managers(self) -> None:
        """Show each manager whose shims are on PATH, without its other settings."""
        for root in (folder.parent for folder in self._path if folder.name == "shims"):
            for name in _VERSION_MANAGERS:
                if root.name.lstrip(".") == name or os.path.exists(root / "libexec" / name):
                    parts = ("bin", "libexec", "plugins", f"{name}.d", "shims", "version")
                    self._add(f"{name.upper()}_ROOT", root, *parts, "versions")
                    self._add_installations(root / "versions")
        asdf = self._location("ASDF_DATA_DIR", ".asdf")
        if asdf / "shims" in self._path:
            self._add("ASDF_DATA_DIR", asdf, "bin", "installs", "lib", "plugins", "shims")
            self._programs.show(self._home / ".tool-versions")
            self._add_installations(*asdf.glob("installs/*"))

    def _add_pythons(self) -> None:
        """Show the folders in which Pythons are usually installed, and Hotseat's own Python.

        A project's `pyvenv.cfg` would name the right one, but a tool can write that file.
        """
        uv = self._location("UV_PYTHON_INSTALL_DIR", self._data / "uv/python")
        self._add("UV_PYTHON_INSTALL_DIR", uv)
        pyenv = self._location("PYENV_ROOT", ".pyenv") / "versions"
        mise, asdf = self._data / "mise/installs/python", self._home / ".asdf/installs/python"
        self._add_installations(uv, pyenv, mise, asdf)
        self._programs.add_program(Path(getattr(sys, "_base_executable", sys.executable)))
        self._programs.add_folder(Path(sys.base_prefix, "bin"))
        user_base = self._location("PYTHONUSERBASE", ".local")
        if user_base / "bin" in self._path:  # where `pip install --user` puts programs
            self.env["PYTHONUSERBASE"] = str(user_base)

    def _add_venv(self, candidates: Sequence[Path]) -> Path | None:
        """Show and return the first of these virtual environments that can be shown."""
        for venv in candidates:
            if os.path.isfile(venv / "pyvenv.cfg"):
                self._programs.add_installation(venv)
                if self._programs.shows(venv / "pyvenv.cfg"):
                    return venv
        return None

    def _poetry_venvs(self, root: Path) -> list[Path]:
        """The environments that Poetry keeps for a project, with the one that it uses first."""
        cache = self._location("POETRY_CACHE_DIR", platformdirs.user_cache_path("pypoetry"))
        folder = self._location("POETRY_VIRTUALENVS_PATH", cache / "virtualenvs")
        self._watch(folder)
        digest = urlsafe_b64encode(hashlib.sha256(os.fsencode(root)).digest()).decode()[:8]
        chosen = tuple(
            f"{name}-py{entry.get('minor')}"
            for name, entry in self._toml(folder / "envs.toml").items()
            if isinstance(entry, dict)
        )
        found = sorted(folder.glob(f"*-{digest}-py*"), reverse=True)
        return sorted(found, key=lambda venv: venv.name not in chosen)

    def _add_conda(self) -> None:
        """Show the named environments, so that `conda run` finds them."""
        if self._has("conda", "mamba", "micromamba"):
            folders = [self._home / ".conda/envs"]
            folders.append(self._location("MAMBA_ROOT_PREFIX", "micromamba") / "envs")
            if found := [folder for folder in folders if os.path.exists(folder)]:
                self.env["CONDA_ENVS_DIRS"] = ",".join(map(str, found))
            self._add_installations(*folders)

    def _add_rust(self) -> None:
        if not self._has("cargo", "rustc"):
            return
        rustup = ("settings.toml", "toolchains", "update-hashes")
        self._add("RUSTUP_HOME", self._home / ".rustup", *rustup)
        file = self._location("CARGO_HOME", ".cargo") / "config.toml"
        settings = self._toml(file)
        kept = {key: _cleaned(settings[key]) for key in _CARGO_TABLES if key in settings}
        if self._network:  # cargo still reads the file, if the project lies below its `.cargo`
            self._programs.show(file)
        else:
            self._add("CARGO_HOME", file.parent, "git", "registry", file.name)
        is_clean = kept and kept == settings and b"#" not in self._read(file)  # nor has comments
        if self._programs.trusts(file) and not is_clean:
            self.copies[file.resolve()] = FileCopy(tomli_w.dumps(kept).encode())

    def _add_go(self) -> None:
        if self._network or not self._has("go"):
            return
        file = self._location("GOENV", platformdirs.user_config_path("go") / "env")
        lines = os.fsdecode(self._read(file)).splitlines()
        settings = dict(line.split("=", 1) for line in lines if "=" in line) | dict(os.environ)
        workspace = Path(settings.get("GOPATH", "").partition(":")[0] or self._home / "go")
        self._add("GOMODCACHE", Path(settings.get("GOMODCACHE") or workspace / "pkg/mod"))

    def _keep_variables(self) -> None:
        """Pass on the few variables of the user's that choose a tool or a way to the network."""
        locations = (*_LOCATIONS, *(_CERTIFICATES if self._network else ()))
        for name, value in os.environ.items():
            is_proxy = self._network and _PROXIES.fullmatch(name) and "@" not in value
            is_location = name in locations and self._programs.shows(Path(value))
            if _SETTINGS.fullmatch(name) or is_proxy or is_location:
                self.env[name] = value

    def _add(self, variable: str, default: Path, *parts: str) -> None:
        """Show a tool's folder, or only these parts of it, and name it in a variable."""
        folder = self._location(variable, default)
        paths = [folder / part for part in parts] or [folder]
        self._watch(*paths)
        for path in paths:
            if self._programs.show(path) or self._programs.shows(path):
                self.env[variable] = str(folder)

    def _add_installations(self, *folders: Path) -> None:
        """Show folders that hold nothing but installations."""
        self._watch(*folders)
        for folder in filter(self._programs.show, folders):
            self._programs.installations.update(map(Path.resolve, folder.glob("*/")))

    def _has(self, *names: str) -> bool:
        path = os.pathsep.join(map(str, self._path))
        return any(shutil.which(name, path=path) for name in names)

    def _location(self, variable: str, default: str | Path) -> Path:
        return self._home / (os.environ.get(variable) or default)

    def _watch(self, *paths: Path) -> None:
        self._watched |= {path: _version(path) for path in paths}

    def _read(self, file: Path) -> bytes:
        self._watch(file)
        return read_start(file, _LARGEST_CONFIG) if self._programs.trusts(file) else b""

    def _toml(self, file: Path) -> dict[str, Any]:
        with suppress(ValueError):
            return tomllib.loads(self._read(file).decode("utf-8-sig"))
        return {}


def editable_paths(venv: Path) -> Iterator[Path]:
    """The source folders that editable installs have added to an environment's import path."""
    for file in sorted(venv.glob("lib/python*/site-packages/*.pth")):
        lines = os.fsdecode(read_start(file, _LARGEST_CONFIG)).splitlines()
        yield from (Path(line) for line in lines if line.startswith("/"))


def _version(path: Path) -> tuple[int, ...] | None:
    with suppress(OSError):
        return version(path.stat())
    return None


def _cleaned(value: Any) -> Any:
    """A part of cargo's settings, without its credentials."""
    if isinstance(value, dict):
        return {key: _cleaned(one) for key, one in value.items() if key not in _CARGO_CREDENTIALS}
    if isinstance(value, list):
        return [*map(_cleaned, value)]
    return _USER_IN_URL.sub("", value) if isinstance(value, str) else value
