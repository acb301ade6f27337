//! Importing and exporting, on made-up traces with the mix of records that real ones have.

use std::fs::File;
use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};
use std::io::{BufWriter, Write};
use std::path::Path;

use anyhow::{Result, ensure};
use xshell::{Shell, cmd};

use super::{medians, milliseconds, printed, show};

const ROUNDS: usize = 3;
const KINETO_BYTES: u64 = 500_000_000;
/// Every line is a record.
const LINES_A_ROUND: u64 = 8;

pub fn run(shell: &Shell, tachos: &Path) -> Result<()> {
    // Seconds. The peak of memory is left in a file.
    let timed = |program: &Path, words: &[&str]| {
        cmd!(shell, "sh -c 'rm -f *.old out; sync'").quiet().run()?;
        Ok(milliseconds(cmd!(shell, "time -f %M -o peak {program} {words...}"))? / 1e3)
    };
    let megabytes = || Ok(shell.read_file("peak")?.trim().parse::<f64>()? * 1024.0 / 1e6);
    let import = |file: &str, output: &str| {
        shell.remove_path(output)?;
        timed(tachos, &["import", file, "-o", output])
    };
    let linked_kernels = |file: &str| {
        let sql =
            "SELECT count(*) FROM rocpd_kernel_dispatch k JOIN rocpd_event e ON e.id = k.event_id WHERE e.stack_id
            AND NOT EXISTS (SELECT * FROM tachos_loss)";
        printed(cmd!(shell, "sqlite3 {file} {sql}"))
    };

    let kernels = write_kineto(&shell.current_dir().join("kineto.json"), KINETO_BYTES)?;
    let load = || timed(Path::new("python3"), &["-c", "import json, os; json.load(open('kineto.json')); os._exit(0)"]);
    let [ours, our_memory, python, their_memory] =
        medians(ROUNDS, [&|| import("kineto.json", "kineto.db"), &megabytes, &load, &megabytes])?;
    ensure!(linked_kernels("kineto.db")? == kernels as f64, "kernels are missing");
    show("Importing 500 MB of Kineto", ours, "Python's json.load", python, "s", Some(("ratio under 1", ours < python)));
    show(
        "Memory for that",
        our_memory,
        "Python's json.load",
        their_memory,
        "MB",
        Some(("under 200 MB", our_memory < 200.0)),
    );
    cmd!(shell, "rm kineto.json kineto.db").quiet().run()?;

    write_roctracer(&shell.current_dir().join("long.txt"), 10_000_000)?;
    write_roctracer(&shell.current_dir().join("short.txt"), 1_000_000)?;
    let split = || timed(Path::new("python3"), &["-c", "for line in open('long.txt'): line.split()"]);
    let [long, long_memory, _, short_memory, python] = medians(
        ROUNDS,
        [&|| import("long.txt", "long.db"), &megabytes, &|| import("short.txt", "short.db"), &megabytes, &split],
    )?;
    ensure!(linked_kernels("long.db")? == (10_000_000 / LINES_A_ROUND) as f64, "kernels are missing");
    show(
        "ROCTracer lines a second",
        10.0 / long,
        "Python splitting them",
        10.0 / python,
        "M",
        Some(("at least 1 M", long <= 10.0)),
    );
    let flat = |long: f64, short: f64| Some(("ratio under 1.25", long < 1.25 * short));
    show(
        "Memory for 10 million lines",
        long_memory,
        "for 1 million",
        short_memory,
        "MB",
        flat(long_memory, short_memory),
    );
    cmd!(shell, "rm long.txt short.txt").quiet().run()?;

    for format in ["perfetto", "chrome", "roctracer", "csv"] {
        let export = |file| timed(tachos, &["export", file, "--to", format, "-o", "out"]);
        let [long, long_memory] = medians(1, [&|| export("long.db"), &megabytes])?;
        let [short, short_memory] = medians(ROUNDS, [&|| export("short.db"), &megabytes])?;
        show(
            &format!("10 million records to {format}"),
            long,
            "10 x that of 1 million",
            10.0 * short,
            "s",
            flat(long, 10.0 * short),
        );
        show("Memory for that", long_memory, "for 1 million", short_memory, "MB", flat(long_memory, short_memory));
    }
    Ok(())
}

/// A PyTorch step with shapes, stacks and memory, laid out as Kineto does. Gives the number of kernels.
pub fn write_kineto(path: &Path, size: u64) -> Result<u64> {
    let (mut out, mut bytes, mut id) = (BufWriter::new(File::create(path)?), 0, 0u64);
    writeln!(out, "{{\n  \"schemaVersion\": 1,\n  \"traceEvents\": [")?;
    while bytes < size {
        id += 1;
        let mut event = |phase: &str, category: &str, name: &str, offset: u64, rest: &str| {
            let (pid, tid) = if category == "kernel" || phase == "f" { (0, 7) } else { (19392, 19392) };
            let (start, fraction) = (1_419_247_000_000 + 50 * id + offset, (id * 37 + offset) % 1000);
            let text = format!(
                "  {{\n    \"ph\": \"{phase}\", \"cat\": \"{category}\", \"name\": \"{name}\", \"pid\": {pid}, \"tid\": {tid},\n    \
                 \"ts\": {start}.{fraction:03}, {rest}\n  }},\n"
            );
            bytes += text.len() as u64;
            out.write_all(text.as_bytes())
        };
        let lasting = |length: u64, arguments: &str| {
            format!("\"dur\": {length}.125,\n    \"args\": {{\n      {arguments}\n    }}")
        };
        for depth in 0..3 {
            let arguments = format!(r#""Python parent id": {id}, "Python id": {}, "Ev Idx": {id}"#, id + depth);
            let name = format!("torch/nn/modules/module.py({}): _call_impl", (id + depth) % 900);
            event("X", "python_function", &name, 2 * depth, &lasting(45 - 4 * depth, &arguments))?;
            let arguments = format!(
                r#""External id": {id}, "Record function id": 0, "Concrete Inputs": ["", "0", "1"], "Input type": ["float", "Scalar", "Scalar"], "Input Strides": [[512, 1], [], []], "Input Dims": [[1, 512], [], []], "Ev Idx": {id}"#
            );
            event(
                "X",
                "cpu_op",
                &format!("aten::op{}", (id + depth) % 60),
                6 + 2 * depth,
                &lasting(30 - 4 * depth, &arguments),
            )?;
        }
        for size in [-144_384, 144_384] {
            let arguments = format!(
                r#""s": "t", "args": {{"Total Reserved": 121634816, "Total Allocated": 91505152, "Bytes": {size}, "Addr": 128184607182336, "Device Id": 0, "Device Type": 1, "Ev Idx": {id}}}"#
            );
            event("i", "cpu_instant_event", "[memory]", 12, &arguments)?;
        }
        let call = format!(r#""External id": {id}, "cbid": 211, "correlation": {id}"#);
        event("X", "cuda_runtime", "cudaLaunchKernel", 14, &lasting(5, &call))?;
        event("s", "ac2g", "ac2g", 14, &format!("\"id\": {id}"))?;
        let name = format!(
            "void at::native::vectorized_elementwise_kernel<{}, at::native::CUDAFunctor_add<c10::BFloat16>, std::array<char*, 3ul> >(int, at::native::CUDAFunctor_add<c10::BFloat16>, std::array<char*, 3ul>)",
            id % 30
        );
        let kernel = format!(
            r#""External id": {id}, "queued": 0, "device": 0, "context": 1, "stream": 7, "correlation": {id}, "registers per thread": 32, "shared memory": 0, "blocks per SM": 4.272727, "warps per SM": 17.09091, "grid": [564, 1, 1], "block": [128, 1, 1], "est. achieved occupancy %": 27"#
        );
        event("X", "kernel", &name, 22, &lasting(3, &kernel))?;
        event("f", "ac2g", "ac2g", 22, &format!("\"id\": {id}, \"bp\": \"e\""))?;
    }
    writeln!(
        out,
        "  {{\"name\": \"Record Window End\", \"ph\": \"i\", \"pid\": \"\", \"tid\": \"\", \"ts\": 1}}\n  ]\n}}"
    )?;
    out.flush()?;
    Ok(id)
}

/// Rounds of a copy in, a launch and a copy out. Each flush has the device's lines before the calls'.
pub fn write_roctracer(path: &Path, lines: u64) -> Result<()> {
    const ROUNDS_A_FLUSH: u64 = 1000;
    let shape = "{z=1, y=256, x=256}";
    let configuration =
        format!("CallConfiguration(gridDim={shape}, blockDim={{z=1, y=4, x=4}}, sharedMem=0, stream=0)");
    let copy = |kind| format!("hipMemcpy(dst=0x7f19f7a00000, src=0x7f19fc9ff010, sizeBytes=4194304, kind={kind})");
    let launch = format!(
        "hipLaunchKernel(function_address=0x201010, numBlocks={shape}, dimBlocks={{z=1, y=4, x=4}}, args=0x7ffc8155e688, \
         sharedMemBytes=0, stream=0) kernel=transpose(float*, float*, int)"
    );
    let calls = [copy(1), format!("__hipPush{configuration}"), format!("__hipPop{configuration}"), launch, copy(2)];
    let work = [(0, "CopyHostToDevice"), (3, "transpose(float*, float*, int)"), (4, "CopyDeviceToHost")];
    let (mut out, start) = (BufWriter::new(File::create(path)?), |id: u64| 6_503_209_700_000_000 + 10_000 * id);
    // Regular times would pack far better than real ones.
    let jitter = |id: u64, edge: u8| BuildHasherDefault::<DefaultHasher>::default().hash_one((id, edge)) % 1900;
    for flush in 0..lines / LINES_A_ROUND / ROUNDS_A_FLUSH {
        let firsts = (0..ROUNDS_A_FLUSH).map(|round| 1 + 5 * (flush * ROUNDS_A_FLUSH + round));
        for (id, name) in firsts.clone().flat_map(|first| work.map(|(call, name)| (first + call, name))) {
            writeln!(
                out,
                "{}:{} 2:0 {name}:{id}:35331",
                start(id) + 2000 + jitter(id, 1),
                start(id) + 6000 + jitter(id, 2)
            )?;
        }
        for (id, call) in firsts.flat_map(|first| (first..).zip(&calls)) {
            writeln!(
                out,
                "{}:{} 35331:35331 {call} :{id}",
                start(id) + jitter(id, 3),
                start(id) + 8000 + jitter(id, 4)
            )?;
        }
    }
    Ok(out.flush()?)
}
