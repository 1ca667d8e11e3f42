"""Run the selected cases and save the results."""

import os
import re
import time
import traceback
import warnings
from importlib import import_module

from benchmarks import machine, peers, report
from benchmarks.chart import draw_chart
from benchmarks.harness import run_case
from benchmarks.options import OUTPUT_DIRECTORY, Options


def _get_file_suffix(options: Options) -> str:
    """Encode non-default options, so that such a run does not overwrite the default results."""
    parts = [
        *options.filters,
        "smoke" * options.smoke,
        f"seed{options.seed}" * bool(options.seed),
        f"threads{options.threads}" * bool(options.threads),
        os.environ.get("GAUSSX_SIMD", ""),
    ]
    return "".join("-" + re.sub(r"\W+", "_", part) for part in parts if part)[:100]


def run_suite(options: Options) -> int:
    """Return the exit status, which is 1 if a case failed or an output disagreed."""
    cases = [
        (f"{group}: {name}", create_case)
        for group in options.groups
        for name, create_case in import_module(f"benchmarks.groups.{group}").generate_cases(options)
        if options.matches_filters(name)
    ]
    if not cases:
        print(f"No case matches {options.filters}. Some need --full.")
        return 1
    OUTPUT_DIRECTORY.mkdir(parents=True, exist_ok=True)
    start, peaks = time.perf_counter(), machine.measure_peaks(is_smoke_test=options.smoke)
    run = report.SuiteRun([*machine.describe_machine(peaks), *peers.describe_peers(), str(options)])
    print(*run.environment, "", sep="\n")
    for name, create_case in cases:
        try:
            with warnings.catch_warnings():
                # Many fits intentionally stop at `max_iter`.
                warnings.simplefilter("ignore")
                run.results.append(run_case(name, create_case(), options.budget_seconds, peaks))
            print(report.format_progress_line(run.results[-1]), flush=True)
        except peers.MissingPeerError as error:
            run.skipped[name] = f"needs {error}"
        except KeyboardInterrupt:
            run.failed[name] = "interrupted; no later case was run"
            break
        except Exception as error:
            traceback.print_exc()
            run.failed[name] = repr(error)

    suffix, tables = _get_file_suffix(options), report.format_markdown(run)
    (OUTPUT_DIRECTORY / f"results{suffix}.json").write_text(report.format_json(run))
    (OUTPUT_DIRECTORY / f"results{suffix}.md").write_text(tables)
    draw_chart(run.results, OUTPUT_DIRECTORY / f"speedup{suffix}.png")
    seconds = time.perf_counter() - start
    print(f"\n{tables}\nTook {seconds:.0f} s. See {OUTPUT_DIRECTORY}/results{suffix}.md")
    return int(bool(run.failed) or any(result.disagreements for result in run.results))
