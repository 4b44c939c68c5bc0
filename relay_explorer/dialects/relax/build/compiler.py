"""A build: the pipeline, then its kernels one by one or all together."""

import traceback
from dataclasses import replace
from functools import partial
from typing import Any

import tvm
from tvm import relax

from relay_explorer.dialects.common import (
    compressed_json,
    kernel_code,
    linking,
    machine_code,
    tuning,
)
from relay_explorer.dialects.common.build_options import pass_context
from relay_explorer.dialects.common.cache_key import (
    is_plain_llvm,
    is_repeatable,
    kernel_key,
    symbol,
)
from relay_explorer.dialects.common.kernel_code import Code
from relay_explorer.dialects.protocol import BuildContext
from relay_explorer.dialects.protocol.compiler import Jobs, LoweredKernel
from relay_explorer.dialects.relax.build import (
    cache_key,
    kernels,
    late_kernels,
    lifting,
    pipelines,
    reference_kernels,
)
from relay_explorer.dialects.relax.build.constant_folding import ConstantFolder
from relay_explorer.dialects.relax.build.execution_order import Schedule, no_kernel
from relay_explorer.dialects.relax.build.external_codegens import Codegens
from relay_explorer.dialects.relax.build.kept_folds import KeptFolds
from relay_explorer.dialects.relax.build.options import make_target
from relay_explorer.dialects.relax.build.replacing import Replacer
from relay_explorer.dialects.relax.internals import private_api, registries, tir_pipeline
from relay_explorer.dialects.relax.internals.fold_kernels import FoldKernels
from relay_explorer.dialects.relax.internals.legalizers import Legalizers
from relay_explorer.dialects.relax.ir import arrays
from relay_explorer.dialects.relax.ir.exprs import key
from relay_explorer.dialects.relax.provenance.tracer import Tracer
from relay_explorer.dialects.relax.runtime.program import Program, Signature
from relay_explorer.errors import BuildError
from relay_explorer.graph.nodes import HOST, MAIN, Graph
from relay_explorer.graph.plan import NOP, Kernel, Options, Plan, Step
from relay_explorer.graph.recipes import Recipe, Recipes
from relay_explorer.tvm_errors import tvm_reason

_CALL_PRESERVING_PASSES = (
    "ToNonDataflow",
    "StaticPlanBlockMemory",
    "LowerAllocTensor",
    "KillAfterLastUse",
)
_AFTER_PLANNING = ("LowerRuntimeBuiltin", "ComputePrimValue", "VMShapeLower", "AttachGlobalSymbol")


def build(graph: Graph, options: Options, build_context: BuildContext) -> Plan:
    if reference_kernels.is_reference(options):
        tir_pipeline.use_tvms()
    plan = _Build(graph, options, build_context).plan()
    build_context.progress("linking")
    return linking.linked(plan, [make_target(options)], options.remote)


class _Build:
    def __init__(self, graph: Graph, options: Options, build_context: BuildContext) -> None:
        self.graph, self.options, self.build_context = graph, options, build_context
        self.target = make_target(options)
        self.parts = linking.Parts(build_context.folder)
        # Weights become arguments of main, unless something calls main without them.
        # The user's passes must see the real ones, so only the `originals` are lifted after them.
        self.is_stock, self.note = (
            pipelines.is_stock(options.pipeline),
            pipelines.title(options.pipeline),
        )
        self.lifts = self.is_stock and not build_context.fresh and not graph.consumers[MAIN]
        self.tracer = Tracer(graph, lifts=self.lifts, cautious=not self.is_stock)
        # In a search, the user's TIR passes are left out of the reference, or see the whole module.
        in_search = build_context.runs_next or reference_kernels.is_reference(options)
        self.own_kernels = set(_kernel_names(self.tracer.writer.module))
        # The pipeline exports a PrimFunc that another calls, which changes how it takes arguments.
        calls = any(kernels.callees(self.tracer.writer.module, name) for name in self.own_kernels)
        self.separable = is_plain_llvm(self.target) and not calls
        self.by_kernel = self.separable and (in_search or not build_context.fresh)
        self.repeatable = is_repeatable(options) and not build_context.fresh
        lifts_later = self.by_kernel and not self.lifts
        self.originals = lifting.OriginalWeights(self.tracer.writer) if lifts_later else None
        self.folding = ConstantFolder(self.tracer)
        self.codegens = Codegens(graph.partitions)
        self.planned: tvm.IRModule | None = None
        self.unscheduled: tvm.IRModule | None = None
        self.has_allocations = False
        self.symbols: dict[str, str] = {}
        self.compiled: list[str] = []

    def plan(self) -> Plan:
        module = self._run_passes()
        self._check_signature(module)
        schedule = Schedule(self.planned or module, self.tracer, self.folding.nodes)
        names = _kernel_names(module)
        if lifted := self._liftable(module, schedule):
            lifting.lift(module, self.tracer.entry, [schedule.constants[name] for name in lifted])
        replacer = Replacer(self.graph.replacements, self.target)
        replacer.apply(module, self.unscheduled, schedule.steps, names)
        by_name: dict[str, Kernel] = {}
        if self.by_kernel and self.build_context.runs_next:
            self._during_the_run(module, sorted(names), schedule.steps)
        else:
            tirs = (self._by_kernel if self.by_kernel else self._whole)(module, sorted(names))
            by_name = self._kernels(schedule.steps, schedule.other_steps, tirs)
            by_name = {name: replacer.described(kernel) for name, kernel in by_name.items()}
        static = schedule.is_static
        return Plan(
            "graph" if static else "vm",
            by_name,
            tuple(s if static else replace(s, inputs=(), outputs=()) for s in schedule.steps),
            schedule.status(),
            tuple(schedule.buffers) if static else (),
            schedule.outputs if static else (),
            self._recipes(schedule),
            self._program(schedule, lifted),
            self.codegens.problem,
            tuple(
                name for name in by_name if name in self.compiled or by_name[name].backend != HOST
            ),
            reusable=is_repeatable(self.options) and self.is_stock and not self.graph.partitions,
            note=self.note,
            other_steps=tuple(schedule.other_steps),
        )

    def _liftable(self, module: tvm.IRModule, schedule: Schedule) -> list[str]:
        if self.lifts:
            return list(schedule.constants)
        if self.originals is None or lifting.is_called(module, self.tracer.entry):
            return []
        return [name for name, t in schedule.constants.items() if self.originals.unchanged(t)]

    def _run_passes(self) -> Any:
        self.tracer.before.append(self._before_pass)
        self.tracer.after.append(self._after_pass)
        self.tracer.skipped = _CALL_PRESERVING_PASSES if self.is_stock else ()
        memory, fingerprint = self.build_context.memory, cache_key.fingerprint(self.options)
        known = (
            None if self.build_context.fresh or not self.is_stock else memory.get(fingerprint, {})
        )
        legalizers = Legalizers(self.tracer.writer, known)
        folds = KeptFolds(self.tracer.entry, memory.get((fingerprint, "folds"), {}))
        memory.clear()
        memory[fingerprint], memory[fingerprint, "folds"] = legalizers.used, folds.used
        if self.lifts:
            self.tracer.before.append(self.folding.before_pass)
        if self.lifts and is_repeatable(self.options):
            for shortcut in (folds, FoldKernels()):  # once the weights that it reads are written
                self.tracer.before.append(shortcut.before_pass)
                self.tracer.after.append(shortcut.after_pass)
        try:
            with pass_context(self.options, [self.tracer.instrument()]):
                module = self.tracer.writer.module
                return pipelines.lowered(
                    module, self.target, self.options.pipeline, self._unfinished
                )
        except Exception as failure:
            if (node := legalizers.failed) is None:
                raise
            reason = tvm_reason(failure)
            raise no_kernel(node, reason, traceback.format_exc()) from None

    def _unfinished(self) -> None:
        self.note += ", then tvm.compile's"
        self.planned, self.tracer.following = None, True

    def _check_signature(self, module: tvm.IRModule) -> None:
        entry, count = self.tracer.entry, len(self.tracer.writer.param_ids)
        if not self.tracer.owns(module) or len(module[entry].params) != count:
            raise BuildError(
                f"The pipeline removed {entry} or changed its parameters, so the inputs and params "
                "no longer fit. Apply that pass with ex.apply, and leave it out of the pipeline."
            )

    def _before_pass(self, name: str, module: tvm.IRModule) -> None:
        self.has_allocations |= name == "CallTIRRewrite"
        if (
            name in _AFTER_PLANNING
            and (self.is_stock or self.has_allocations)
            and self.planned is None
        ):
            self.tracer.follow("", module)
            self.planned, self.tracer.following = module.clone(), False

    def _after_pass(self, name: str, module: tvm.IRModule) -> None:
        if name == "FuseTIR" and "gpu" in self.target.keys:
            self.unscheduled = module.clone()
        if name == "FuseTIR" and self._kernels_are_final() and not self.build_context.runs_next:
            self.build_context.start(self._jobs(module, sorted(_kernel_names(module)))[0])
        if name in ("RunCodegen", "LegalizeOps", "FoldConstant", "FuseTIR"):
            self.build_context.progress(f"ran {name}")

    def _kernels_are_final(self) -> bool:
        """Whether, once fused, they are likely to be compiled alone and as they are."""
        plain = self.separable and is_repeatable(self.options)
        return plain and self.lifts and not self.graph.replacements and not tuning.current()

    def _extract(self, module: tvm.IRModule, name: str) -> Any:
        return kernels.extract(module, name, may_call=bool(self.graph.native.other_functions))

    def _jobs(self, module: tvm.IRModule, names: list[str]) -> tuple[Jobs, dict[str, str]]:
        """One job for each kernel, and each name's key among them."""
        fingerprint = cache_key.fingerprint(self.options)
        jobs, keys = {}, {}
        for name in names:
            kernel = self._extract(module, name)
            identity = cache_key.identity(name, kernel)
            while (digest := kernel_key(fingerprint, identity)) in jobs:
                identity += "'"  # an identical kernel under another name needs its own symbol
            keys[name] = digest
            jobs[digest] = partial(self._compile, name, kernel, symbol(digest))
        # A longer name has more ops. Such a kernel, started last, would leave cores idle.
        ordered = (keys[name] for name in sorted(keys, key=len, reverse=True))
        return {digest: jobs[digest] for digest in ordered}, keys

    def _compile(self, name: str, kernel: tvm.IRModule, symbol: str) -> LoweredKernel:
        is_own = name in self.own_kernels
        kernel, options = reference_kernels.prepared(kernel, self.options, is_own)
        if not (self.build_context.fresh and reference_kernels.is_reference(self.options)):
            return kernels.compile_alone(kernel, symbol, options)
        instruments = [reference_kernels.only_tvms_passes()]
        return replace(kernels.compile_alone(kernel, symbol, options, instruments), key=None)

    def _by_kernel(self, module: tvm.IRModule, names: list[str]) -> dict[str, bytes]:
        """Returns each kernel's TIR. The bytecode calls a kernel by the symbol of its job's key."""
        jobs, keys = self._jobs(module, names)
        self.symbols = {name: symbol(digest) for name, digest in keys.items()}
        entries, rebuilt = self.build_context.compile(jobs, repeatable=self.repeatable)
        self.compiled = [name for name in names if keys[name] in rebuilt]
        tirs = {}
        for name in names:
            tirs[name], object_file = kernel_code.unpack_entry(entries[keys[name]])
            self.parts.add_object(object_file)
        self._add_bytecode(module)
        return tirs

    def _during_the_run(self, module: tvm.IRModule, names: list[str], steps: list[Step]) -> None:
        """Compiles the kernels in the order of their calls, and does not wait for them."""
        if self.build_context.fresh:
            plain = partial(relax.build, module, self.target, relax_pipeline=None)
            with pass_context(self.options):
                executable, jobs = machine_code.lower_together(plain, registries)
            keys = {name: name for name in jobs}
        else:
            jobs, keys = self._jobs(module, names)
            self.symbols = {name: symbol(digest) for name, digest in keys.items()}
        ordered = (name for name in (*(step.kernel for step in steps), *keys) if name in keys)
        symbols = {keys[name]: self.symbols.get(name, name) for name in ordered}
        late_kernels.start(jobs, symbols, self.build_context, repeatable=self.repeatable)
        if self.build_context.fresh:
            self._add_executable(executable.mod)
        else:
            self._add_bytecode(module)

    def _add_bytecode(self, module: tvm.IRModule) -> None:
        for name, kernel_symbol in self.symbols.items():
            module[module.get_global_var(name)] = relax.ExternFunc(kernel_symbol)
        self._add_executable(private_api.link_vm(module, self.target))

    def _whole(self, module: tvm.IRModule, names: list[str]) -> dict[str, bytes]:
        if self.separable:
            self.build_context.renew(lambda: self._jobs(module, names)[0])
        self.build_context.progress("compiling kernels")
        self.compiled = names
        tirs = {name: compressed_json.dumps(self._extract(module, name)) for name in names}
        options = reference_kernels.for_trial(module, self.options)
        with pass_context(options):
            self._add_executable(relax.build(module, make_target(options), relax_pipeline=None).mod)
        return tirs

    def _add_executable(self, executable: Any) -> None:
        try:
            self.parts.add_module(executable)
        except (AssertionError, RuntimeError) as problem:
            raise BuildError(f"A module of this build cannot be saved: {problem}") from None

    def _kernels(
        self, steps: list[Step], other_steps: list[Step], tirs: dict[str, bytes]
    ) -> dict[str, Kernel]:
        written = self.tracer.writer
        partitions = {node.symbol: node for node in self.graph.partitions}
        first_calls = {step.kernel: step.nodes for step in reversed([*steps, *other_steps])}
        by_name = {}
        for name in dict.fromkeys(
            [*(s.kernel for s in (*steps, *other_steps) if s.kernel != NOP), *tirs]
        ):
            if node := partitions.get(name):
                by_name[name] = self.codegens.kernel(node, written.module[written.exprs[node.id]])
                continue
            ops = first_calls.get(name)
            text = kernels.excerpt(written, ops, name) if ops else f"# {name} has no op of its own"
            if name not in tirs:
                note = "It is a packed function, which the VM looks up as it runs."
                by_name[name] = Kernel(name, HOST, ("relax",), Code(text.encode()), note)
                continue
            code = Code(text.encode(), tirs[name])
            if self.unscheduled is not None and name in self.unscheduled:
                unscheduled = self._extract(self.unscheduled, name)
                code = replace(code, unscheduled=compressed_json.dumps(unscheduled))
            by_name[name] = Kernel(name, HOST, kernel_code.languages("relax", self.target), code)
        return by_name

    def _recipes(self, schedule: Schedule) -> Recipes:
        params = [node.id for node in self.graph.constants if node.kind == "param"]
        weights = {node_id: Recipe(source=node_id) for node_id in params}
        for name, tensor in schedule.constants.items():
            known = self.folding.recipes.get(key(tensor))
            weights[name] = known or Recipe(literal=arrays.to_numpy(tensor))
        passed = {source for recipe in weights.values() for source in recipe.sources()}
        free = passed & self.folding.replayable() if self.lifts else set()
        return Recipes(weights, frozenset(free.union(params)))

    def _program(self, schedule: Schedule, lifted: list[str]) -> Program:
        return Program(
            self.parts.folder,
            tuple(self.parts.files),
            tuple(self.parts.flags),
            (int(self.target.get_target_device_type()),),
            entry=self.tracer.entry,
            signature=Signature.of(self.tracer.writer),
            lifted=tuple(lifted),
            kernels={self.symbols.get(n, n): (n, count) for n, count in schedule.writes.items()},
        )


def _kernel_names(module: tvm.IRModule) -> list[str]:
    functions = module.functions.items()
    return [str(var.name_hint) for var, f in functions if isinstance(f, tvm.tirx.PrimFunc)]
