"""Lets a run begin while its later kernels are still being compiled.

The VM takes a kernel that its library lacks from the global functions. Each of these waits for the
kernel's machine code, and then calls that.
"""

import tempfile
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import Any

import tvm

from relay_explorer.dialects.common import kernel_code, linking
from relay_explorer.dialects.protocol import BuildContext
from relay_explorer.dialects.protocol.child import in_child
from relay_explorer.dialects.protocol.compiler import Jobs


@in_child
def start(
    jobs: Jobs, symbols: Mapping[str, str], context: BuildContext, *, repeatable: bool
) -> None:
    """`symbols` are by job, in the order in which to compile them."""
    batches = context.batches({job: jobs[job] for job in symbols}, repeatable=repeatable)
    functions: dict[str, Any] = {}

    def call(job: str, *arguments: Any) -> Any:
        while job not in functions:
            library = _linked(batch := next(batches), context.folder)
            functions.update({each: library[symbols[each]] for each in batch})
        return functions[job](*arguments)

    for job, symbol in symbols.items():
        tvm.register_global_func(symbol, partial(call, job))


def _linked(entries: Mapping[str, bytes], folder: Path) -> Any:
    parts = linking.Parts(Path(tempfile.mkdtemp(dir=folder)))
    for entry in entries.values():
        parts.add_object(kernel_code.unpack_entry(entry)[-1])
    linking.link(program := linking.Library(parts.folder, tuple(parts.files), (), ()))
    return tvm.runtime.load_module(str(program.library))
