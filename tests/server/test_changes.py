"""A session's diff, undo and redo through the agent API."""

from hotseat.testing import ScriptedModel
from tests.support.running import call
from tests.support.serving import serving

CONFIG = """
model = "m"
workspace = "project"
agents.coder = {tools = ["shell"], allow = ["shell"], sandbox = "direct"}
server.tenants = {acme = "ACME_KEY"}
"""


async def test_changes_are_read_undone_and_redone_by_their_own_tenant_only(tmp_path):
    (file := tmp_path / "project/a").parent.mkdir()
    file.write_bytes(b"caf\xe9\n")
    model = ScriptedModel(call("shell", command="echo its > a; printf '\\0' > b"), "Done")
    options = {"models": {"m": model}, "environment": {"ACME_KEY": "acme-key"}}
    async with serving(tmp_path, CONFIG, **options) as served:
        await served.run(agent="coder", prompt="Go", session_id="s")
        get, post = served.http.get, served.http.post
        diff = (await get("/api/sessions/s/diff")).json()
        assert (diff["turns"], "+its" in diff["patch"]) == (1, True)
        assert diff["files"][1] == {"status": "A", "path": "b", "note": "not text"}
        patch = (await get("/api/sessions/s/patch?turn=1")).content
        assert (b"-caf\xe9\n" in patch, b"GIT binary patch" in patch) == (True, True)
        assert (await get("/api/sessions/s/diff?turn=2")).status_code == 400

        acme = {"Authorization": "Bearer acme-key"}
        assert (await get("/api/sessions/s/patch", headers=acme)).status_code == 404
        assert (await post("/api/sessions/s/undo", headers=acme)).status_code == 404

        file.write_text("mine")
        refused = await post("/api/sessions/s/undo")
        assert (refused.status_code, [*refused.json()["conflicts"]]) == (409, ["a"])
        undone = await post("/api/sessions/s/undo", json={"on_conflict": "overwrite"})
        assert (undone.json(), file.read_bytes()) == (
            {"files": ["a", "b"], "left": {}},
            b"caf\xe9\n",
        )
        await post("/api/sessions/s/redo")
        assert file.read_text() == "mine"
