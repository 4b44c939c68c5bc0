"""Watching passes, and running those of the user, for Relax."""

from __future__ import annotations

from relay_explorer.dialects.relax import parcels, plugins, recorder, user_passes


class RelaxPasses:
    watch_passes = staticmethod(recorder.record)
    run_passes = staticmethod(user_passes.run)
    unpack = staticmethod(parcels.unpack)
    is_pass = staticmethod(user_passes.is_pass)
    plugin_kit = staticmethod(plugins.kit)
    load_plugin = staticmethod(plugins.load)

    def pass_names(self) -> list[str]:
        return list(user_passes.stock())
