"""The project and the model with which the sessions of release 1 were begun, and are resumed."""

import json
import shutil
from pathlib import Path

import hotseat
from hotseat.testing import ScriptedModel
from tests.support.running import never

HERE = Path(__file__).parent


def lay_out(folder, provider):
    shutil.copytree(HERE / "project", folder, dirs_exist_ok=True)
    config = folder / "hotseat.toml"
    config.write_text(config.read_text().replace("PROVIDER", provider.url))


def app_on(model):
    return hotseat.load("hotseat.toml", models={"remote": model})


def saying(word, times=9):
    """Each member says its name and the word, or decides as its mode asks. Then it hangs."""

    def reply(request):
        text = f"{request.agent} {word}"
        known = {"next": "b", "notes": text, "done": ["y"], "approved": True}
        asked = (request.schema or {}).get("properties")
        return json.dumps({key: known[key] for key in asked}) if asked else text

    return ScriptedModel(*[reply] * times, never)
