"""Prints Holistic Trace Analysis's idle, compute and other device time for a trace, in µs, and its own seconds."""

import logging
import os
import sys
import time
from pathlib import Path

from hta.trace_analysis import TraceAnalysis

os.environ["HTA_DISABLE_NS_ROUNDING"] = "1"
logging.disable(logging.CRITICAL)
began, file = time.monotonic(), Path(sys.argv[1])
analysis = TraceAnalysis(trace_files={0: file.name}, trace_dir=str(file.parent), include_last_profiler_step=True)
table = analysis.t.get_trace(0)
# It would count the host's waits for a stream as the device's work.
table.drop(table[table["cat"] == analysis.t.symbol_table.get_sym_id_map().get("cuda_sync")].index, inplace=True)
times = analysis.get_temporal_breakdown(visualize=False).iloc[0]
if "--blame" in sys.argv:
    analysis.get_idle_time_breakdown(ranks=[0], visualize=False)
    analysis.get_gpu_kernel_breakdown(visualize=False)
    analysis.get_cuda_kernel_launch_stats(ranks=[0], visualize=False)
print(times["idle_time(us)"], times["compute_time(us)"], times["non_compute_time(us)"], time.monotonic() - began)
