//! NVTX, through its injection hook. Each library that includes the NVTX headers has its own table of function
//! pointers, and asks the library in `NVTX_INJECTION64_PATH` to fill it.

use std::borrow::Cow;
use std::collections::BTreeMap;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::ptr;
use std::sync::Mutex;
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::{AcqRel, Acquire};

use libc::wchar_t;
use tachos_wire::record::{SHORT_NAME_LIMIT, Source};

use crate::thread::{self, Scope};
use crate::{c_bytes, cut};

/// `nvtxEventAttributes_v2`.
#[repr(C)]
struct Attributes {
    version: u16,
    size: u16,
    category_colour_and_payload: [u32; 7],
    message_type: i32,
    message: *const c_void,
}

const _: () = assert!(size_of::<Attributes>() == 48);

/// A registered string's handle points to one.
type Registered = &'static [u8];

/// The three ways in which NVTX passes a text.
trait Message: Copy {
    /// # Safety
    /// `self` is null, or what NVTX documents for its type.
    unsafe fn text<'a>(self) -> Cow<'a, [u8]>;
}

type Narrow = *const c_char;
type Wide = *const wchar_t;
type Extended = *const Attributes;

impl Message for Narrow {
    #[inline(always)]
    unsafe fn text<'a>(self) -> Cow<'a, [u8]> {
        // SAFETY: by the contract.
        unsafe { c_bytes(self) }.into()
    }
}

impl Message for Wide {
    unsafe fn text<'a>(self) -> Cow<'a, [u8]> {
        if self.is_null() {
            return Cow::Borrowed(&[]);
        }
        // SAFETY: by the contract.
        let units = unsafe { std::slice::from_raw_parts(self.cast(), libc::wcslen(self)) };
        let text: String = units.iter().map(|unit| char::from_u32(*unit).unwrap_or('\u{fffd}')).collect();
        text.into_bytes().into()
    }
}

impl Message for Extended {
    #[inline(always)]
    unsafe fn text<'a>(self) -> Cow<'a, [u8]> {
        // SAFETY: by the contract. The type says what the message points to.
        unsafe {
            match self.as_ref().map(|attributes| (attributes.message_type, attributes.message)) {
                Some((1, message)) => message.cast::<c_char>().text(),
                Some((2, message)) => message.cast::<wchar_t>().text(),
                Some((3, handle)) => handle.cast::<Registered>().as_ref().copied().unwrap_or_default().into(),
                _ => Cow::Borrowed(&[]),
            }
        }
    }
}

/// A domain's handle points to one. They form a list that only grows, which needs no lock that a fork could strand.
struct Domain {
    scope: Scope,
    older: Option<&'static Domain>,
}

type DomainHandle = Option<&'static Domain>;

#[inline(always)]
fn scope_of(domain: DomainHandle) -> &'static Scope {
    domain.map_or(&const { Scope::of(Source::Nvtx) }, |domain| &domain.scope)
}

/// Domains of one name are one domain, whichever library creates them.
unsafe extern "C" fn create_domain<M: Message>(name: M) -> DomainHandle {
    static NEWEST: AtomicPtr<Domain> = AtomicPtr::new(ptr::null_mut());
    // SAFETY: the caller passes a text.
    let name = *intern(cut(&unsafe { name.text() }, SHORT_NAME_LIMIT));
    loop {
        let head = NEWEST.load(Acquire);
        // SAFETY: domains are leaked.
        let newest = unsafe { head.as_ref() };
        let mut all = std::iter::successors(newest, |domain| domain.older);
        if let Some(known) = all.find(|domain| domain.scope.domain == Some(name)) {
            return Some(known);
        }
        let index = newest.map_or(Scope::FIRST_DOMAIN, |domain| domain.scope.index + 1);
        let scope = Scope { index, source: Source::Nvtx, domain: Some(name) };
        let domain = Box::into_raw(Box::new(Domain { scope, older: newest }));
        let _ = NEWEST.compare_exchange(head, domain, AcqRel, Acquire);
    }
}

/// Keeps a text for good, and once only, unless another thread is at the set: then a copy beats a wait.
fn intern(text: &[u8]) -> &'static Registered {
    static TEXTS: Mutex<BTreeMap<&'static [u8], &'static Registered>> = Mutex::new(BTreeMap::new());
    let mut texts = TEXTS.try_lock().ok();
    if let Some(known) = texts.as_ref().and_then(|texts| texts.get(text)) {
        return known;
    }
    let kept: &'static Registered = Box::leak(Box::new(&*text.to_vec().leak()));
    texts.as_mut().map(|texts| texts.insert(kept, kept));
    kept
}

unsafe extern "C" fn register<M: Message>(_domain: DomainHandle, text: M) -> &'static Registered {
    // SAFETY: the caller passes a text.
    intern(&unsafe { text.text() })
}

unsafe extern "C" fn mark_in<M: Message>(domain: DomainHandle, message: M) {
    // SAFETY: the caller passes a message.
    thread::mark(*scope_of(domain), &unsafe { message.text() });
}

unsafe extern "C" fn start_in<M: Message>(domain: DomainHandle, message: M) -> u64 {
    // SAFETY: the caller passes a message.
    thread::start(*scope_of(domain), &unsafe { message.text() })
}

unsafe extern "C" fn push_in<M: Message>(domain: DomainHandle, message: M) -> c_int {
    // SAFETY: the caller passes a message.
    thread::push(scope_of(domain), &unsafe { message.text() })
}

extern "C" fn pop_in(domain: DomainHandle) -> c_int {
    thread::pop(scope_of(domain))
}

extern "C" fn end_in(_domain: DomainHandle, range: u64) {
    thread::stop(range);
}

unsafe extern "C" fn mark<M: Message>(message: M) {
    // SAFETY: the caller passes a message.
    unsafe { mark_in(None, message) }
}

unsafe extern "C" fn start<M: Message>(message: M) -> u64 {
    // SAFETY: the caller passes a message.
    unsafe { start_in(None, message) }
}

unsafe extern "C" fn push<M: Message>(message: M) -> c_int {
    // SAFETY: the caller passes a message.
    unsafe { push_in(None, message) }
}

extern "C" fn pop() -> c_int {
    pop_in(None)
}

extern "C" fn end(range: u64) {
    end_in(None, range);
}

unsafe extern "C" fn name_thread<M: Message>(tid: u32, name: M) {
    // SAFETY: `pthread_self` has no preconditions, and the caller passes a text.
    let (pthread, name) = unsafe { (libc::pthread_self(), name.text()) };
    // Much code passes a truncated `pthread_self()` where NVTX asks for the kernel's id.
    thread::with(|thread| thread.name_thread((tid != pthread as u32).then_some(tid), &name));
}

/// `NvtxExportTableCallbacks`.
#[repr(C)]
struct Callbacks {
    size: usize,
    module_table: unsafe extern "C" fn(module: c_int, table: &mut *const *mut *const (), slots: &mut c_uint) -> c_int,
}

impl Callbacks {
    /// Points a module's slots, given by their `NVTX_CBID_*` numbers, at our functions.
    ///
    /// # Safety
    /// Each function has its slot's signature.
    unsafe fn fill(&self, module: c_int, functions: &[(c_uint, *const ())]) -> bool {
        let (mut table, mut slots) = (ptr::null(), 0);
        // SAFETY: NVTX answers with `slots` pointers, each null or to a function pointer that is ours to set.
        unsafe {
            let found = (self.module_table)(module, &mut table, &mut slots) != 0 && !table.is_null();
            for (slot, function) in functions.iter().filter(|(slot, _)| found && *slot < slots) {
                if let Some(target) = (*table.add(*slot as usize)).as_mut() {
                    *target = *function;
                }
            }
            found
        }
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtx2(export_table: unsafe extern "C" fn(u32) -> *const Callbacks) -> c_int {
    const CALLBACKS: u32 = 1;
    const CORE: c_int = 1;
    const DOMAINS: c_int = 5;
    let core = [
        (1, mark::<Extended> as *const ()),
        (2, mark::<Narrow> as _),
        (3, mark::<Wide> as _),
        (4, start::<Extended> as _),
        (5, start::<Narrow> as _),
        (6, start::<Wide> as _),
        (7, end as _),
        (8, push::<Extended> as _),
        (9, push::<Narrow> as _),
        (10, push::<Wide> as _),
        (11, pop as _),
        (14, name_thread::<Narrow> as _),
        (15, name_thread::<Wide> as _),
    ];
    let domains = [
        (1, mark_in::<Extended> as *const ()),
        (2, start_in::<Extended> as _),
        (3, end_in as _),
        (4, push_in::<Extended> as _),
        (5, pop_in as _),
        (10, register::<Narrow> as _),
        (11, register::<Wide> as _),
        (12, create_domain::<Narrow> as _),
        (13, create_domain::<Wide> as _),
    ];
    // SAFETY: the table is NVTX's own, and the slots are numbered as in `nvtxTypes.h`.
    unsafe {
        let Some(callbacks) = export_table(CALLBACKS).as_ref().filter(|_| crate::slot::is_usable()) else { return 0 };
        // The oldest NVTX has no domains.
        callbacks.fill(DOMAINS, &domains);
        callbacks.fill(CORE, &core).into()
    }
}
