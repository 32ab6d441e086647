"""A user's home folder for the sandbox's tests, with a credential wherever a tool keeps one."""

import os
import tempfile
from contextlib import contextmanager
from pathlib import Path

SECRET = "s3cr3t0123456789abcdef"
SYSTEM_PATH = "/usr/local/bin:/usr/bin:/bin"
CREDENTIALS = {
    ".cargo/credentials.toml": f'[registry]\ntoken = "{SECRET}"\n',
    ".npmrc": f"//registry.invalid/:_authToken={SECRET}\n",
    ".condarc": f"# {SECRET}\n",
    ".netrc": f"machine registry.invalid password {SECRET}\n",
    ".config/pip/pip.conf": f"# {SECRET}\n",
    ".config/uv/uv.toml": f"# {SECRET}\n",
    ".config/pypoetry/auth.toml": f"# {SECRET}\n",
    ".local/share/uv/credentials/credentials.toml": f"# {SECRET}\n",
    ".local/share/keyrings/login": SECRET,
    ".ssh/id_ed25519": SECRET,
    "diary.txt": SECRET,
}


def put(path, text=""):
    """Write a new file, and so never through a hard link. A script is made executable."""
    path.parent.mkdir(parents=True, exist_ok=True)
    path.unlink(missing_ok=True)
    path.write_text(text)
    if text.startswith("#!"):
        path.chmod(0o755)
    return path


def link(path, target):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.symlink_to(target)
    return path


@contextmanager
def home_folder():
    """Not in /tmp, where the sandbox's own /tmp would make the folders around a mount writable."""
    with tempfile.TemporaryDirectory(dir="/var/tmp") as name:
        home = Path(name).resolve() / "ada"
        for file, text in CREDENTIALS.items():
            put(home / file, text)
        yield home


def log_in(monkeypatch, home, *folders):
    """Be that home's user, with these of its folders at the start of PATH."""
    for name in list(os.environ):
        if name.startswith(
            ("GIT_", "XDG_", "VIRTUAL_ENV", "PYENV_", "UV_", "CARGO_", "RUSTUP_", "GO", "CONDA_")
        ):
            monkeypatch.delenv(name)
    monkeypatch.setenv("HOME", str(home))
    monkeypatch.setenv("PATH", ":".join([*(str(home / name) for name in folders), SYSTEM_PATH]))


async def run(workspace, script):
    return await workspace.execute(["bash", "-c", script], isolated=True)


async def sh(workspace, script):
    done = await run(workspace, script)
    assert done.exit_code == 0, done.output
    return done.output


async def leaks(workspace, home):
    """The small files in the home folder, and the variables, that show the secret to a command."""
    files = f"find {home} -size -2 -type f -print0 | xargs -0r grep -ls {SECRET}"
    return (await run(workspace, f"{files}; env | grep {SECRET}")).output.split()
