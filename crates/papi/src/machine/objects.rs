//! The program and its libraries, as the dynamic loader has them.

use std::ffi::{CStr, c_int, c_void};
use std::sync::{LazyLock, Mutex};

use crate::abi::{AddressMap, ExecutableInfo, LibraryList};
use crate::lock;

struct Object {
    name: String,
    ranges: [[usize; 2]; 3],
    needed: Vec<String>,
}

impl Object {
    fn map(&self, name: &str) -> AddressMap {
        AddressMap { name: name.into(), ranges: self.ranges }
    }
}

/// The program comes first.
fn objects() -> Vec<Object> {
    unsafe extern "C" fn add(info: *mut libc::dl_phdr_info, _: usize, objects: *mut c_void) -> c_int {
        // SAFETY: the loader describes an object, and passes on the list below.
        unsafe { (*objects.cast::<Vec<Object>>()).push(describe(&*info)) };
        0
    }
    let mut objects = Vec::new();
    // SAFETY: `add` takes this list.
    unsafe { libc::dl_iterate_phdr(Some(add), (&raw mut objects).cast()) };
    objects
}

/// # Safety
/// It is the loader's description of an object that stays loaded meanwhile.
unsafe fn describe(info: &libc::dl_phdr_info) -> Object {
    const NEEDED: usize = 1;
    const STRINGS: usize = 5;
    let (base, mut ranges, mut needed) = (info.dlpi_addr as usize, [[0; 2]; 3], Vec::new());
    // SAFETY: by the contract, the headers and what they point to are mapped.
    unsafe {
        let text = |address: usize| CStr::from_ptr(address as _).to_string_lossy().into_owned();
        for segment in std::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) {
            let [start, end, zeroed] =
                [0, segment.p_filesz, segment.p_memsz].map(|size| base + (segment.p_vaddr + size) as usize);
            let widened = |[first, _]: [usize; 2]| [if first == 0 { start } else { first }, end];
            match (segment.p_type, segment.p_flags) {
                (libc::PT_LOAD, flags) if flags & libc::PF_X != 0 => ranges[0] = widened(ranges[0]),
                (libc::PT_LOAD, flags) if flags & libc::PF_W != 0 => {
                    [ranges[1], ranges[2]] = [widened(ranges[1]), [end, zeroed]]
                }
                (libc::PT_DYNAMIC, _) => {
                    let entries = std::slice::from_raw_parts(start as *const [usize; 2], (end - start) / 16);
                    let values =
                        |tag| entries.iter().take_while(|it| it[0] != 0).filter(move |it| it[0] == tag).map(|it| it[1]);
                    // The loader relocates the table, unless it is read-only.
                    let strings = values(STRINGS)
                        .next()
                        .map_or(0, |address| if address < base { base + address } else { address });
                    needed.extend(values(NEEDED).map(|offset| text(strings + offset)));
                }
                _ => {}
            }
        }
        Object { name: text(info.dlpi_name as usize), ranges, needed }
    }
}

/// The oldest that the program or a library asks for by name.
pub fn linked_version() -> Option<i32> {
    let version = |name: String| {
        let (major, minor) = name.strip_prefix("libpapi.so.")?.split_once('.')?;
        Some(i32::from(major.parse::<u8>().ok()? & 0x7f) << 24 | i32::from(minor.parse::<u8>().ok()?) << 16)
    };
    objects()
        .into_iter()
        .filter(|object| !object.name.contains("libpapi.so"))
        .flat_map(|it| it.needed)
        .filter_map(version)
        .min()
}

pub fn executable() -> &'static ExecutableInfo {
    static INFO: LazyLock<ExecutableInfo> = LazyLock::new(|| {
        let path = std::env::current_exe().unwrap_or_default();
        let map = objects()[0].map(&path.file_name().unwrap_or_default().to_string_lossy());
        ExecutableInfo { path: (*path.to_string_lossy()).into(), map }
    });
    &INFO
}

/// The address of the list. Its maps are good until the next call.
pub fn libraries() -> usize {
    static LIST: Mutex<(LibraryList, Vec<AddressMap>)> = Mutex::new((LibraryList { maps: 0, count: 0 }, Vec::new()));
    let found =
        objects().iter().filter(|object| object.name.contains('/')).map(|object| object.map(&object.name)).collect();
    let (list, maps) = &mut *lock(&LIST);
    *maps = found;
    *list = LibraryList { maps: maps.as_ptr() as usize, count: maps.len() as i32 };
    std::ptr::from_ref(list) as usize
}
