"""What is public stays for good, so a change to it must be deliberate."""

import hotseat
import hotseat.testing

EXPORTS = """
    Agent AgentHandle Answer App Attachment BusyError CacheReport CacheSource ClosedError
    ContextOverflowError DownloadError Downloader EngineError Event FinishReason HotseatError
    InputError LoadProgress LoadedModel Message MissReason Model ModelFinished ModelHost
    ModelStarted Parallel PromptProgress ReasoningDelta Request Result RoundRobin Run RunFinished
    RunStarted Sampling Session Team TextDelta Usage load
"""


def test_the_exports_are_pinned_and_all_resolve():
    assert hotseat.__all__ == EXPORTS.split()
    assert all(getattr(hotseat, name).__doc__ for name in hotseat.__all__)
    assert hotseat.testing.__all__ == ["ScriptedModel"]
