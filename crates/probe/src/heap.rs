//! Tells the heap profiler, if that is preloaded, which regions a thread is in.

use libloading::os::unix::Library;

#[derive(Clone, Copy)]
pub struct Heap {
    enter: extern "C" fn(*const u8, usize),
    /// It takes how many regions that began later are still open.
    pub leave: extern "C" fn(usize),
}

impl Heap {
    pub fn find() -> Option<Self> {
        let program = Library::this();
        // SAFETY: these are their signatures in the heap profiler's `front/process.c`, which stays loaded.
        unsafe {
            Some(Self {
                enter: *program.get(b"tachos_heap_enter").ok()?,
                leave: *program.get(b"tachos_heap_leave").ok()?,
            })
        }
    }

    #[cold]
    pub fn enter(&self, domain: Option<&[u8]>, name: &[u8]) {
        let qualified = domain.map(|domain| [domain, b":", name].concat());
        let name = qualified.as_deref().unwrap_or(name);
        (self.enter)(name.as_ptr(), name.len());
    }
}
