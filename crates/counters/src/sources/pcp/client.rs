//! A connection to the local `pmcd`, through libpcp.

#![allow(unsafe_code, reason = "libpcp's interface")]

use std::ffi::{CStr, CString, c_char, c_int, c_void};
use std::path::PathBuf;
use std::ptr::null_mut;

use crate::fork::Birthplace;
use crate::sources::file::require;
use crate::sources::library::Library;
use crate::{Error, Result, Value};

const HOST_CONTEXT: c_int = 1;
const NO_DOMAIN: u32 = u32::MAX;
const ONE_LINE: c_int = 1;
const COUNTER: c_int = 1;
const INT64: c_int = 2;
const FLOAT: c_int = 4;
const DOUBLE: c_int = 5;
const UNKNOWN_NAME: c_int = -12357;
const NOT_A_LEAF: c_int = -12394;

/// `pmDesc`.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Metric {
    pub id: u32,
    format: c_int,
    domain: u32,
    semantics: c_int,
    units: u32,
}

impl Metric {
    pub fn is_number(self) -> bool {
        (0..=DOUBLE).contains(&self.format)
    }

    pub fn is_real(self) -> bool {
        matches!(self.format, FLOAT | DOUBLE)
    }

    pub fn is_counter(self) -> bool {
        self.semantics == COUNTER
    }
}

/// `pmResult`. Version 4 has nanoseconds in place of microseconds.
#[repr(C)]
struct Answer {
    time: libc::timeval,
    length: c_int,
    sets: [*const ValueSet; 0],
}

#[repr(C)]
struct ValueSet {
    id: u32,
    /// Or an error.
    length: c_int,
    storage: c_int,
    values: [Instance; 0],
}

/// `pmValue`.
#[repr(C)]
struct Instance {
    number: c_int,
    value: std::mem::MaybeUninit<*const c_void>,
}

type Visitor = extern "C" fn(*const c_char, &mut Vec<String>);

#[derive(Clone, Copy)]
pub struct Api {
    connect: unsafe extern "C" fn(c_int, *const c_char) -> c_int,
    current: unsafe extern "C" fn() -> c_int,
    choose: unsafe extern "C" fn(c_int) -> c_int,
    disconnect: unsafe extern "C" fn(c_int) -> c_int,
    traverse: unsafe extern "C" fn(*const c_char, Visitor, &mut Vec<String>) -> c_int,
    look_up: unsafe extern "C" fn(c_int, &mut *const c_char, &mut u32) -> c_int,
    describe: unsafe extern "C" fn(u32, &mut Metric) -> c_int,
    instances: unsafe extern "C" fn(u32, &mut *mut c_int, &mut *mut *const c_char) -> c_int,
    help: unsafe extern "C" fn(u32, c_int, &mut *mut c_char) -> c_int,
    unit: unsafe extern "C" fn(&u32, *mut u8, c_int) -> *const c_char,
    fetch: unsafe extern "C" fn(c_int, *mut u32, &mut *mut Answer) -> c_int,
    extract: unsafe extern "C" fn(c_int, &Instance, c_int, &mut u64, c_int) -> c_int,
    free: unsafe extern "C" fn(*mut Answer),
    explain: unsafe extern "C" fn(c_int, *mut u8, c_int) -> *const c_char,
}

/// Of a function that writes a string into a buffer.
fn written(write: impl FnOnce(*mut u8, c_int) -> *const c_char) -> String {
    let mut buffer = [0; 256];
    write(buffer.as_mut_ptr(), buffer.len() as c_int);
    CStr::from_bytes_until_nul(&buffer).unwrap_or_default().to_string_lossy().into()
}

impl Api {
    pub fn load() -> Result<Self> {
        let library = Library::load("pcp", &["libpcp.so.4", "libpcp.so.3", "libpcp.so"], "pcp")?;
        // Without this file, libpcp would end the program.
        let prefix = PathBuf::from(std::env::var_os("PCP_DIR").unwrap_or("/".into()));
        let settings = std::env::var_os("PCP_CONF").map_or(prefix.join("etc/pcp.conf"), PathBuf::from);
        require(&settings, "set PCP_CONF to PCP's pcp.conf")?;
        // SAFETY: the signatures are those of `pmapi.h`.
        unsafe {
            Ok(Self {
                connect: library.function("pmNewContext")?,
                current: library.function("pmWhichContext")?,
                choose: library.function("pmUseContext")?,
                disconnect: library.function("pmDestroyContext")?,
                traverse: library.function("pmTraversePMNS_r")?,
                look_up: library.function("pmLookupName")?,
                describe: library.function("pmLookupDesc")?,
                instances: library.function("pmGetInDom")?,
                help: library.function("pmLookupText")?,
                unit: library.function("pmUnitsStr_r")?,
                fetch: library.function("pmFetch")?,
                extract: library.function("pmExtractValue")?,
                free: library.function("pmFreeResult")?,
                explain: library.function("pmErrStr_r")?,
            })
        }
    }

    fn message(&self, status: c_int) -> String {
        // SAFETY: it writes no more than the length that it is given.
        written(|buffer, length| unsafe { (self.explain)(status, buffer, length) })
    }

    /// The program may be a client too, so its thread gets its own connection back.
    fn keeping_current<T>(&self, work: impl FnOnce() -> T) -> T {
        // SAFETY: both only touch the thread's choice of a connection.
        unsafe {
            let (before, outcome) = ((self.current)(), work());
            if before >= 0 {
                (self.choose)(before);
            }
            outcome
        }
    }

    pub fn connect(self) -> Result<Client> {
        // `local:` goes on to try TCP, which `list` and `doctor` should not do unasked.
        let host = if std::env::var_os("PMCD_PORT").is_some() { c"local:" } else { c"unix:" };
        // SAFETY: the name ends in a zero.
        match self.keeping_current(|| unsafe { (self.connect)(HOST_CONTEXT, host.as_ptr()) }) {
            context @ 0.. => Ok(Client { api: self, context, birthplace: Birthplace::here() }),
            status => Err(Error::unavailable(
                format!("pmcd does not answer: {}", self.message(status)),
                "as root, run: systemctl start pmcd; or set PMCD_SOCKET or PMCD_PORT to where it listens",
            )),
        }
    }
}

pub struct Client {
    api: Api,
    context: c_int,
    birthplace: Birthplace,
}

impl Client {
    fn status(&self, call: impl FnOnce(&Api) -> c_int) -> c_int {
        // SAFETY: the context is open.
        self.api.keeping_current(|| match unsafe { (self.api.choose)(self.context) } {
            0.. => call(&self.api),
            status => status,
        })
    }

    fn checked(&self, status: c_int) -> Result<usize> {
        usize::try_from(status).map_err(|_| Error::failed("pmcd", self.api.message(status)))
    }

    pub fn names_under(&self, branch: &CStr) -> Result<Vec<String>> {
        extern "C" fn visit(name: *const c_char, names: &mut Vec<String>) {
            // SAFETY: libpcp passes a string.
            names.push(unsafe { CStr::from_ptr(name) }.to_string_lossy().into());
        }
        let mut names = vec![];
        // SAFETY: it passes its last argument on to `visit`.
        match self.status(|api| unsafe { (api.traverse)(branch.as_ptr(), visit, &mut names) }) {
            UNKNOWN_NAME => Ok(vec![]),
            status => self.checked(status).map(|_| names),
        }
    }

    pub fn metric(&self, name: &str) -> Result<Option<Metric>> {
        let Ok(name) = CString::new(name) else { return Ok(None) };
        let (mut id, mut metric) = (0, Metric::default());
        // SAFETY: there is one name, and room for one id.
        match self.status(|api| unsafe { (api.look_up)(1, &mut name.as_ptr(), &mut id) }) {
            UNKNOWN_NAME | NOT_A_LEAF => return Ok(None),
            status => self.checked(status)?,
        };
        // SAFETY: `Metric` is laid out as `pmDesc`.
        self.checked(self.status(|api| unsafe { (api.describe)(id, &mut metric) }))?;
        Ok(Some(metric))
    }

    /// Their numbers and names, or `None` for a metric that is one value by nature.
    pub fn instances(&self, metric: Metric) -> Result<Option<Vec<(c_int, String)>>> {
        if metric.domain == NO_DOMAIN {
            return Ok(None);
        }
        let (mut numbers, mut names) = (null_mut(), null_mut());
        // SAFETY: it gives two arrays of the length that it returns, and each is ours to free as a whole.
        unsafe {
            let length = self.checked(self.status(|api| (api.instances)(metric.domain, &mut numbers, &mut names)))?;
            let instance = |index| (*numbers.add(index), CStr::from_ptr(*names.add(index)).to_string_lossy().into());
            let instances = (0..length).map(instance).collect();
            if length > 0 {
                libc::free(numbers.cast());
                libc::free(names.cast());
            }
            Ok(Some(instances))
        }
    }

    pub fn help(&self, metric: Metric) -> Option<String> {
        let mut text = null_mut();
        // SAFETY: on success it gives a string that is ours to free.
        unsafe {
            self.checked(self.status(|api| (api.help)(metric.id, ONE_LINE, &mut text))).ok()?;
            let help = CStr::from_ptr(text).to_string_lossy().into_owned();
            libc::free(text.cast());
            Some(help).filter(|help| !help.is_empty())
        }
    }

    pub fn unit(&self, metric: Metric) -> String {
        // SAFETY: it writes no more than the length that it is given.
        written(|buffer, length| unsafe { (self.api.unit)(&metric.units, buffer, length) })
    }

    pub fn fetch(&self, ids: &mut [u32]) -> Result<Fetched<'_>> {
        let mut answer = null_mut();
        // SAFETY: the length is the array's.
        self.checked(self.status(|api| unsafe { (api.fetch)(ids.len() as c_int, ids.as_mut_ptr(), &mut answer) }))?;
        Ok(Fetched { client: self, answer })
    }
}

impl Drop for Client {
    fn drop(&mut self) {
        // In a forked child, libpcp's locks may be held for ever.
        if self.birthplace.is_here() {
            // SAFETY: the context is open, and not used again.
            self.api.keeping_current(|| unsafe { (self.api.disconnect)(self.context) });
        }
    }
}

pub struct Fetched<'a> {
    client: &'a Client,
    answer: *mut Answer,
}

impl Fetched<'_> {
    /// `None` if the agent has no value now.
    pub fn value(&self, metric: Metric, instance: Option<c_int>) -> Result<Option<Value>> {
        let (wanted, mut bits) = (if metric.is_real() { DOUBLE } else { metric.format.max(INT64) }, 0);
        // SAFETY: each array is as long as the field before it says, and lives until the answer is freed.
        unsafe {
            let sets = (&raw const (*self.answer).sets).cast::<*const ValueSet>();
            let sets = std::slice::from_raw_parts(sets, (*self.answer).length as usize);
            let Some(&set) = sets.iter().find(|&&set| (*set).id == metric.id) else { return Ok(None) };
            let length = self.client.checked((*set).length)?;
            let mut values = (0..length).map(|index| &*(&raw const (*set).values).cast::<Instance>().add(index));
            let Some(value) = values.find(|value| instance.is_none_or(|number| number == value.number)) else {
                return Ok(None);
            };
            self.client.checked((self.client.api.extract)((*set).storage, value, metric.format, &mut bits, wanted))?;
        }
        Ok(Some(if metric.is_real() { Value::Real(f64::from_bits(bits)) } else { Value::Integer(bits.cast_signed()) }))
    }
}

impl Drop for Fetched<'_> {
    fn drop(&mut self) {
        // SAFETY: it came from `pmFetch`, and is not used again.
        unsafe { (self.client.api.free)(self.answer) }
    }
}
