//! A chip's metrics, from `libnvperf_host`.

use std::ffi::CString;
use std::path::{Path, PathBuf};
use std::ptr;

use super::abi::{Failure, Handle, REQUEST_BYTES, RawRequest, Request, call};
use super::search;
use crate::gpu::Family;
use crate::gpu::dynamic::{Library, text};
use crate::gpu::selection::{Device, Native};
use crate::{Error, Result};

const FILE: &str = "libnvperf_host.so";
const PROFILER_ACTIVITY: u32 = 1;
/// For a counter, a ratio and a throughput: the ending that most people want.
const USUAL_ENDINGS: [&str; 3] = [".sum", ".ratio", ".avg.pct_of_peak_sustained_elapsed"];

/// The copy beside this CUPTI, or with `None` beside the best that there is. CUPTI itself looks only where the dynamic
/// loader does, so this must come first.
pub fn host_library(cupti: Option<&Path>) -> Result<Library> {
    let chosen = cupti.map(PathBuf::from).or_else(|| std::env::var_os(search::VARIABLE).map(PathBuf::from));
    let cuptis = chosen.map_or_else(|| search::candidates(&search::VERSIONS).collect(), |chosen| vec![chosen]);
    let open = |path: PathBuf| {
        let _ = Library::open(&path.with_file_name("libnvperf_target.so"), 0);
        Library::open(&path, 0).ok()
    };
    let found = cuptis.into_iter().map(|cupti| cupti.with_file_name(FILE)).chain([FILE.into()]).find_map(open);
    let fix =
        format!("install pip's nvidia-cuda-cupti, or set {} to a libcupti that has it beside it", search::VARIABLE);
    let library = found.ok_or_else(|| Error::unavailable(format!("NVIDIA's {FILE} was not found"), fix))?;
    // SAFETY: it takes nothing.
    unsafe { call!(library, InitializeHost {}) }?;
    Ok(library)
}

pub struct Chip {
    library: Library,
    name: CString,
    /// Which counters this very GPU has. It is empty if there is no GPU.
    availability: Vec<u8>,
    evaluator: Handle,
    /// The evaluator lives in it.
    _scratch: Vec<u64>,
}

/// How some metrics are collected.
pub struct Plan {
    pub passes: usize,
    pub(super) names: Vec<CString>,
    pub(super) image: Vec<u8>,
    requests: Vec<Request>,
}

impl Chip {
    pub fn new(library: Library, chip: &str, availability: Vec<u8>) -> Result<Self> {
        let name = CString::new(chip).unwrap_or_default();
        let image = if availability.is_empty() { ptr::null() } else { availability.as_ptr() };
        // SAFETY: the names are C strings, and the scratch has the size that was asked for.
        unsafe {
            let known = call!(library, ChipNames {})?;
            let known: Vec<_> = (0..known.count).map(|index| text(*known.names.add(index))).collect();
            if image.is_null() && !known.iter().any(|known| known == chip) {
                let fix = format!(
                    "use a CUPTI of that chip's time, such as CUDA 12's for Volta, or one of {}",
                    known.join(", ")
                );
                return Err(Error::unavailable(format!("this {FILE} does not know {chip}"), fix));
            }
            let bytes = call!(library, ScratchSize { chip: name.as_ptr(), availability: image })?.bytes;
            let mut scratch = vec![0; bytes.div_ceil(8)];
            let made = call!(
                library,
                NewEvaluator { scratch: scratch.as_mut_ptr(), bytes, chip: name.as_ptr(), availability: image }
            )?;
            Ok(Self { library, name, availability, evaluator: made.evaluator, _scratch: scratch })
        }
    }

    /// Each metric with its usual ending, and its description.
    pub fn metrics(&self) -> Result<Vec<(String, Native)>> {
        let mut metrics = vec![];
        for (kind, ending) in (0..).zip(USUAL_ENDINGS) {
            // SAFETY: it gives that many offsets of C strings.
            unsafe {
                let names = call!(self.library, MetricNames { evaluator: self.evaluator, kind })?;
                for index in 0..names.count {
                    let name = text(names.text.add(*names.starts.add(index))) + ending;
                    metrics.push((name.clone(), self.native(&name, kind, index)?));
                }
            }
        }
        metrics.sort_by(|one, other| one.0.cmp(&other.0));
        Ok(metrics)
    }

    fn native(&self, name: &str, kind: u8, index: usize) -> Result<Native> {
        let (library, evaluator) = (self.library, self.evaluator);
        // SAFETY: the index is of that kind, and the answer is a C string.
        let description = unsafe {
            text(match kind {
                0 => call!(library, DescribeCounter { evaluator, index })?.description,
                1 => call!(library, DescribeRatio { evaluator, index })?.description,
                _ => call!(library, DescribeThroughput { evaluator, index })?.description,
            })
        };
        let is_total = kind == 0
            && [".sum", ".avg", ".peak_sustained_active", ".peak_sustained_elapsed"]
                .iter()
                .any(|ending| name.ends_with(ending));
        let unit = match name {
            _ if name.contains(".pct") => "%",
            _ if name.starts_with("gpu__time_") && is_total => "ns",
            _ => "",
        };
        Ok(Native { description, unit: unit.into(), is_total })
    }

    /// Its kind and index.
    fn find(&self, name: &str) -> Option<(u8, usize)> {
        let base = CString::new(name.split('.').next()?).ok()?;
        // SAFETY: it is a C string.
        let found = unsafe { call!(self.library, FindMetric { evaluator: self.evaluator, name: base.as_ptr() }) };
        found.ok().map(|found| (found.kind, found.index))
    }

    fn request(&self, name: &str) -> Result<(CString, Request)> {
        let (spelt, mut request) = (CString::new(name).unwrap_or_default(), Request::default());
        // SAFETY: it is a C string, and the request has that size.
        let made = unsafe {
            call!(
                self.library,
                MakeRequest {
                    evaluator: self.evaluator,
                    name: spelt.as_ptr(),
                    request: &raw mut request,
                    request_bytes: REQUEST_BYTES,
                }
            )
        };
        made.map(|_| (spelt, request)).map_err(|_| {
            let (chip, base) = (self.name.to_string_lossy(), name.split('.').next().unwrap_or_default());
            match self.find(name).and_then(|(kind, _)| USUAL_ENDINGS.get(usize::from(kind))) {
                Some(ending) => Error::unavailable(
                    format!("{name} lacks an ending that it can have"),
                    format!("try {base}{ending}"),
                ),
                None => Error::unavailable(
                    format!("{chip} has no {base} in this version of NVIDIA's library"),
                    format!("`tachos list --gpu {chip} --native` shows what it has"),
                ),
            }
        })
    }

    pub fn plan(&self, natives: &[String]) -> Result<Plan> {
        let requests = natives.iter().map(|name| self.request(name)).collect::<Result<Vec<_>>>()?;
        let (names, requests): (Vec<_>, Vec<_>) = requests.into_iter().unzip();
        let availability = if self.availability.is_empty() { ptr::null() } else { self.availability.as_ptr() };
        // SAFETY: the configuration lives from the first call to the last.
        unsafe {
            let config =
                call!(self.library, NewConfig { activity: PROFILER_ACTIVITY, chip: self.name.as_ptr(), availability })?
                    .config;
            let scheduled = self.schedule(config, &requests);
            call!(self.library, DestroyConfig { config })?;
            let (passes, image) = scheduled?;
            Ok(Plan { passes, names, image, requests })
        }
    }

    /// # Safety
    /// `config` is a new one.
    unsafe fn schedule(&self, config: Handle, requests: &[Request]) -> Result<(usize, Vec<u8>), Failure> {
        let library = self.library;
        // SAFETY: by the contract. Each list has the length that is passed with it.
        unsafe {
            let dependencies = |needed, needed_count| {
                call!(
                    library,
                    Dependencies {
                        evaluator: self.evaluator,
                        requests: requests.as_ptr(),
                        count: requests.len(),
                        request_bytes: REQUEST_BYTES,
                        stride: size_of::<Request>(),
                        needed,
                        needed_count,
                    }
                )
            };
            let mut needed = vec![ptr::null(); dependencies(ptr::null_mut(), 0)?.needed_count];
            dependencies(needed.as_mut_ptr(), needed.len())?;
            let needed: Vec<_> = needed.into_iter().map(RawRequest::new).collect();
            call!(library, BeginGroup { config })?;
            if !needed.is_empty() {
                call!(library, AddCounters { config, requests: needed.as_ptr(), count: needed.len() })?;
            }
            call!(library, EndGroup { config })?;
            call!(library, MakeImage { config })?;
            let mut image = vec![0; call!(library, CopyImage { config })?.bytes];
            call!(library, CopyImage { config, room: image.len(), image: image.as_mut_ptr() })?;
            Ok((call!(library, Passes { config })?.passes, image))
        }
    }

    /// The values of the first range in `data`.
    pub(super) fn evaluate(&self, plan: &Plan, data: &[u8]) -> Result<Vec<f64>> {
        let (evaluator, data_bytes, mut values) = (self.evaluator, data.len(), vec![f64::NAN; plan.requests.len()]);
        // SAFETY: each list has the length that is passed with it.
        unsafe {
            call!(self.library, SetDevice { evaluator, data: data.as_ptr(), data_bytes })?;
            call!(
                self.library,
                Evaluate {
                    evaluator,
                    requests: plan.requests.as_ptr(),
                    count: values.len(),
                    request_bytes: REQUEST_BYTES,
                    stride: size_of::<Request>(),
                    data: data.as_ptr(),
                    data_bytes,
                    is_isolated: true,
                    values: values.as_mut_ptr(),
                }
            )?;
        }
        Ok(values)
    }
}

impl Drop for Chip {
    fn drop(&mut self) {
        // SAFETY: it is this one's own, and its scratch is still there.
        let _ = unsafe { call!(self.library, DestroyEvaluator { evaluator: self.evaluator }) };
    }
}

impl Device for Chip {
    fn family(&self) -> Family {
        Family::Cuda
    }

    fn describe(&self, native: &str) -> Result<Native> {
        self.plan(&[native.into()])?;
        self.find(native).map_or(Ok(Native::default()), |(kind, index)| self.native(native, kind, index))
    }
}
