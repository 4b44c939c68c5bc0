"""Recording and running Relay passes. Implements `protocol.passes.Passes`."""
# ruff: noqa: F401

from relay_explorer.dialects.common.pass_watch import watch
from relay_explorer.dialects.relay.ir.serialization import unpack
from relay_explorer.dialects.relay.passes.pass_timeline import record
from relay_explorer.dialects.relay.passes.plugins import load_plugin, plugin_kit
from relay_explorer.dialects.relay.passes.switches import (
    as_written,
    is_known,
    is_optional,
    shorter_pipelines,
    unoptimized,
    without,
)
from relay_explorer.dialects.relay.passes.user_passes import is_pass, pass_names, run
