#!/usr/bin/env python3
"""Shows that the simulations can fail: plants each bug, and counts the seeds that it survives.

A folder beside this script is named for a subcommand of strandline-fuzz, and holds patches that
the subcommand must catch. They are applied one at a time to a copy of the workspace, after a
control run on the unpatched copy. Exits with 1 if the control fails or a bug survives.
"""

import argparse
import json
import os
import random
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

PLANTED = Path(__file__).resolve().parent
WORKSPACE = PLANTED.parent.parent
# Our own crates are rebuilt for every patch, so they are optimised only a little.
QUICK_REBUILDS = [
    f"--config=profile.release.package.strandline-{crate}.{setting}"
    for crate in ("engine", "replicator", "fuzz")
    for setting in ("opt-level=1", "incremental=true", "debug=false", "codegen-units=256")
] + ["--config=profile.release.lto=false"]


@dataclass(frozen=True)
class Verdict:
    seeds: int
    broken_rule: str | None


class Scratch:
    """A copy of the workspace that lasts from run to run, and so does its build."""

    def __init__(self, root: Path) -> None:
        self.tree = root / "tree"
        self.target = root / "target"

    def refresh(self) -> None:
        """Copies only the files that differ, as cargo goes by their times."""
        command = ["git", "ls-files", "-z", "--cached", "--others", "--exclude-standard"]
        names = subprocess.check_output(command, cwd=WORKSPACE, text=True).split("\0")
        copies = {self.tree / name: WORKSPACE / name for name in names}
        copies = {copy: source for copy, source in copies.items() if source.is_file()}
        for path in list(self.tree.rglob("*")):
            if path.is_file() and path not in copies:
                path.unlink()
        for copy, source in copies.items():
            content = source.read_bytes()
            if not copy.exists() or copy.read_bytes() != content:
                copy.parent.mkdir(parents=True, exist_ok=True)
                copy.write_bytes(content)

    def apply(self, patch: Path, *flags: str) -> None:
        # Inside a repository, git would take the paths as relative to that.
        env = {**os.environ, "GIT_CEILING_DIRECTORIES": str(self.tree.parent)}
        subprocess.run(["git", "apply", *flags, patch], cwd=self.tree, env=env, check=True)

    def fuzz(self, arguments: list[str]) -> Verdict:
        build = ["cargo", "build", "--quiet", "--release", "--bin", "strandline-fuzz"]
        build += ["-p", "strandline-fuzz", "--target-dir", str(self.target), *QUICK_REBUILDS]
        built = subprocess.run(build, cwd=self.tree, capture_output=True, text=True)
        if built.returncode != 0:
            sys.exit(built.stderr)
        command = [str(self.target / "release/strandline-fuzz"), *arguments]
        ran = subprocess.run([*command, "--no-shrink", "--json"], capture_output=True, text=True)
        if not ran.stdout:
            sys.exit(f"{' '.join(command)} ended with {ran.returncode}:\n{ran.stderr}")
        summary = json.loads(ran.stdout)
        failure = summary["failure"]
        return Verdict(summary["seeds"], failure["rule"] if failure else None)


def try_folder(scratch: Scratch, folder: Path, options: argparse.Namespace) -> bool:
    patches = [path for path in sorted(folder.glob("*.patch")) if options.only in path.stem]
    if not patches:
        return True
    arguments = [folder.name, f"--seed={options.seed}"]
    arguments += [f"--threads={options.threads}"] if options.threads else []

    def report(name: str, outcome: str) -> None:
        print(f"{folder.name:<9}{name:<34}{outcome}", flush=True)

    def control(seeds: int) -> bool:
        verdict = scratch.fuzz([*arguments, f"--seeds={seeds}"])
        outcome = f"FAILED ({verdict.broken_rule}) after" if verdict.broken_rule else "passed"
        report("(control)", f"{outcome} {verdict.seeds} seeds")
        return verdict.broken_rule is None

    if not control(options.control_seeds):
        return False
    all_caught, seeds_needed = True, 0
    for patch in patches:
        scratch.apply(patch)
        verdict = scratch.fuzz([*arguments, f"--seeds={options.seeds}"])
        scratch.apply(patch, "--reverse")
        if verdict.broken_rule:
            report(patch.stem, f"caught after {verdict.seeds} seeds ({verdict.broken_rule})")
            seeds_needed = max(seeds_needed, verdict.seeds)
        else:
            report(patch.stem, f"SURVIVED {verdict.seeds} seeds")
            all_caught = False
    # A catch counts only if the unpatched code passes the same seed.
    return (seeds_needed <= options.control_seeds or control(seeds_needed)) and all_caught


def main() -> int:
    folders = sorted({patch.parent.name for patch in PLANTED.glob("*/*.patch")})
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("subcommand", nargs="?", choices=folders, help="default: all")
    parser.add_argument("--only", default="", help="only the patches with this in their names")
    parser.add_argument("--seed", type=int, default=random.getrandbits(32), help="default: random")
    parser.add_argument("--seeds", type=int, default=2000, help="the budget for each bug")
    parser.add_argument("--control-seeds", type=int, default=50)
    parser.add_argument("--threads", type=int, help="default: one for each core")
    options = parser.parse_args()
    if not any(options.only in patch.stem for patch in PLANTED.glob("*/*.patch")):
        parser.error(f"no patch has {options.only!r} in its name")

    scratch = Scratch(WORKSPACE / "target/planted")
    scratch.refresh()
    print(f"From seed {options.seed}:", flush=True)
    chosen = [options.subcommand] if options.subcommand else folders
    results = [try_folder(scratch, PLANTED / name, options) for name in chosen]
    return 0 if all(results) else 1


if __name__ == "__main__":
    sys.exit(main())
