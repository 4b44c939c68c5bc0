"""Recording and running Relax passes. Implements `protocol.passes.Passes`."""
# ruff: noqa: F401

from relay_explorer.dialects.relax.ir.serialization import unpack
from relay_explorer.dialects.relax.passes.pass_timeline import record
from relay_explorer.dialects.relax.passes.plugins import load_plugin, plugin_kit
from relay_explorer.dialects.relax.passes.switches import (
    as_written,
    is_known,
    is_optional,
    shorter_pipelines,
    unoptimized,
    watch,
    without,
)
from relay_explorer.dialects.relax.passes.user_passes import is_pass, pass_names, run
