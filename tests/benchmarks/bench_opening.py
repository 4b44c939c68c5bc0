"""How the cost of opening text grows with its length. Run it as a script."""

import resource
import sys
import time

import relay_explorer as rx

TYPE = "Tensor[(1, 8), float32]"


def chain(ops, width=80):
    """Dense layers with absent weights and their activations, wrapped as by a terminal."""
    lines = [f"def @main(%in:0: {TYPE}) {{", "  %0 = copy(%in:0);"]
    for i in range(1, ops - 1):
        weight = f"meta[relay.Constant][{i // 2}] /* ty=Tensor[(8, 8), float32] */"
        call = f"nn.dense(%{i - 1}, {weight}, units=8)" if i % 2 else f"nn.relu(%{i - 1})"
        lines.append(f"  %{i} = {call} /* ty={TYPE} span=layer{i // 2}:0:0 */;")
    lines += [f"  exp(%{ops - 2})", "}"]
    return "\n".join(line[i : i + width] for line in lines for i in range(0, len(line), width))


def cpu_seconds():
    used = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in used)


def main():
    rx.explore(chain(4))
    print("| ops | CPU seconds | per 1,000 ops | peak memory, MB |\n|---|---|---|---|")
    for ops in map(int, sys.argv[1:] or (1_000, 4_000, 16_000)):
        text, started = chain(ops), cpu_seconds()
        rx.explore(text)
        time.sleep(0.5)  # a child's time counts once it is reaped
        seconds = cpu_seconds() - started
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
        print(f"| {ops:,} | {seconds:.1f} | {1000 * seconds / ops:.2f} | {peak} |")


if __name__ == "__main__":
    main()
