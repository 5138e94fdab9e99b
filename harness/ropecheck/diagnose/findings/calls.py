"""Findings about results that depend on how, or after what, the port is called."""

from ropecheck.diagnose.findings import FindingKind

TITLE = "Calls and state"

LARGE_CALL = FindingKind(
    id="large-call",
    stage="call",
    meaning="Small calls are right, and large ones are wrong.",
    causes="The launch grid has a limit, an index is too narrow, or large calls take another code "
    "path.",
    fix="Look at the launch grid, the block size and the width of the token index.",
    leaves_garbage=True,
)
RUN_TO_RUN = FindingKind(
    id="run-to-run",
    stage="call",
    meaning="The same call gives different results.",
    causes="A data race, or a read of uninitialised memory.",
    fix="Look for a race, a read of uninitialised memory, or a counter that outlasts the call.",
    is_flaky=True,
)
HISTORY = FindingKind(
    id="history",
    stage="call",
    meaning="The result depends on earlier calls.",
    causes="Positions, tables or buffers are kept between calls, and are not reset.",
    fix="Look for positions, tables or buffers that are kept from one call to the next.",
    depends_on_history=True,
)
STALE_CACHE = FindingKind(
    id="stale-cache",
    stage="call",
    meaning="The port reuses tables that it built for another model or layer type.",
    causes="The key of a table cache omits theta, the width or the scaling.",
    fix="Put everything that the tables depend on in the key of the cache.",
    depends_on_history=True,
)
STALE_LENGTH = FindingKind(
    id="stale-length",
    stage="call",
    meaning="The port keeps the frequencies that it computed for an earlier sequence length.",
    causes="Dynamic NTK or LongRoPE tables are rebuilt when the length grows, but not when it "
    "falls.",
    fix="Work out the frequencies again whenever the length changes, also when it falls.",
    depends_on_history=True,
)
BATCH_POSITIONS = FindingKind(
    id="batch-positions",
    stage="positions",
    meaning="Every row of a batch gets the first row's positions.",
    causes="The table is built from positions[0], and broadcast over the batch.",
    fix="Index the positions by the batch row as well as by the token.",
)
BATCH_DEPENDENT = FindingKind(
    id="batch-dependent",
    stage="call",
    meaning="A row gives another result in a batch than on its own.",
    causes="The stride between batch rows is wrong, or rows share a table.",
    fix="Look at the stride from one batch row to the next.",
)
TOKEN_DEPENDENT = FindingKind(
    id="token-dependent",
    stage="call",
    meaning="A token's result depends on its place in the call, or on the other tokens.",
    causes="The token's index, or the call's first or largest position, is used where its own "
    "position belongs.",
    fix="Look at how a token's position and its offset in the buffer are found.",
    is_self_comparison=True,
)
SPLIT_DEPENDENT = FindingKind(
    id="split-dependent",
    stage="call",
    meaning="The result changes when the same tokens are passed in shorter runs.",
    causes="Chunked prefill uses the wrong offset, or the token loop mishandles its tail.",
    fix="Look at how each run's offset and length are used, and at the tail of the token loop.",
)
FAILED = FindingKind(
    id="failed",
    stage="call",
    meaning="The call gave no result: it raised an error, crashed or timed out.",
    causes="The port does not support this shape, type or scaling, or it has a bug that the error "
    "message describes.",
    fix="Read the error. If the port is not meant to take such calls, raise ropecheck.Unsupported.",
    names_cause=False,
)
