"""What is public stays for good, so a change to it must be deliberate."""

import hotseat
import hotseat.testing

EXPORTS = """
    Agent AgentHandle Answer AnthropicModel App ApprovalRequested Artifact ArtifactAdded
    Attachment BusyError CacheReport CacheSource ClosedError ContextOverflowError CustomPatched
    Decision DownloadError Downloader DraftDelta EngineError Event Execution FinishReason
    HistoryCompacted HotseatError Image InputError JsonTools LoadProgress LoadedModel Manifest
    McpServer Message MissReason Model ModelFinished ModelHost ModelRetried ModelStarted
    ModelSwitched NotFoundError OpenAIModel OutputError Parallel Pending PromptProgress
    ProviderError ProviderState PydanticAIModel ReasoningDelta Receipt Request Result RoundRobin
    Run RunFinished RunStarted Sampling Session SessionRunner SessionState Snapshot Status
    StoppedError Store StoreError Team TextDelta Tool ToolCall ToolContext ToolDelta ToolError
    ToolFinished ToolPaused ToolRequested ToolSpec ToolStarted ToolsOffered ToolsUnsupportedError
    Turn UnsuitableModelError Usage Verdict Workspace load tenant tool
"""


def test_the_exports_are_pinned_and_all_resolve():
    assert hotseat.__all__ == EXPORTS.split()
    assert all(getattr(hotseat, name).__doc__ for name in hotseat.__all__)
    assert hotseat.testing.__all__ == ["ScriptedModel"]
