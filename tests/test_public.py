"""What is public stays for good, so a change to it must be deliberate."""

import hotseat
import hotseat.testing

EXPORTS = """
    Agent AgentHandle Answer AnswerGiven AnthropicModel App ApprovalRequested Artifact ArtifactAdded
    Attachment BusyError CacheReport CacheSource ClosedError CommandResult Confinement
    ContextOverflowError ConvergenceMeasured CustomPatched Debate Decision DownloadError Downloader
    DraftDelta EngineError Ensemble Event FinishReason GateVerdict Hierarchical HistoryCompacted
    HostEvent HotseatError Image InputError LoadProgress LoadedModel Manifest McpServer MemberFailed
    MemoryEstimate MemoryPolicy MemoryReading Message MissReason Model ModelFinished ModelHost
    ModelRetried ModelStarted ModelSwitched Moderated NotFoundError OpenAIModel OutputError Parallel
    PendingCall PromptProgress ProviderError ProviderState PydanticAIModel Ralph ReasoningDelta
    Request Result RoundFinished RoundRobin RoundStarted Run RunFinished RunStarted Sampling Session
    SessionRunner SessionState Snapshot SnapshotStatus SpeakerChosen StoppedError Store StoreError
    TaskPool TaskUpdated Team TeamEnding TeamMode TeamStep TeamTask TextDelta Tool ToolCall
    ToolContext ToolDelta ToolError ToolFinished ToolPaused ToolReceipt ToolRequested ToolSpec
    ToolStarted ToolsOffered ToolsUnsupportedError TurnContext UnsuitableModelError Usage Workspace
    load reset_breakers tenant tool
"""


def test_the_exports_are_pinned_and_all_resolve():
    assert hotseat.__all__ == EXPORTS.split()
    assert all(getattr(hotseat, name).__doc__ for name in hotseat.__all__)
    assert hotseat.testing.__all__ == ["ScriptedModel"]
