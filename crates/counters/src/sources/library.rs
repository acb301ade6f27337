//! Finds a vendor's library where PAPI's variables say.

#![allow(unsafe_code, reason = "loading a library")]

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use crate::{Error, Result};

/// What to hand to `dlopen`, in order.
///
/// `PAPI_<COMPONENT>_LIBNAME`, or `_MAIN`, replaces `sonames`, and is all there is if it is a path. The names are
/// looked for under `PAPI_<COMPONENT>_ROOT`, and then left to the dynamic linker.
pub(crate) fn candidates(component: &str, sonames: &[&str]) -> Vec<PathBuf> {
    search(component, sonames, |name| std::env::var_os(name))
}

fn search(component: &str, sonames: &[&str], variable: impl Fn(&str) -> Option<OsString>) -> Vec<PathBuf> {
    // PAPI spells rocm_smi's without the underscore.
    let spellings = [component.replace('_', ""), component.into()].map(|name| name.to_uppercase());
    let setting = |suffix: &str| {
        let mut values = spellings.iter().filter_map(|name| variable(&format!("PAPI_{name}_{suffix}")));
        values.find(|value| !value.is_empty()).map(PathBuf::from)
    };
    let names = match setting("LIBNAME").or_else(|| setting("MAIN")) {
        Some(path) if path.components().count() > 1 => return vec![path],
        Some(name) => vec![name],
        None => sonames.iter().map(PathBuf::from).collect(),
    };
    let folders = ["lib64".into(), "lib".into(), format!("lib/{}-linux-gnu", std::env::consts::ARCH)];
    let folders = setting("ROOT").map(|root| folders.map(|folder| root.join(folder))).into_iter().flatten();
    folders.chain([PathBuf::new()]).flat_map(|folder| names.iter().map(move |name| folder.join(name))).collect()
}

/// It stays loaded, so its functions may be kept.
#[derive(Clone, Copy)]
pub(crate) struct Library(&'static libloading::Library);

impl Library {
    /// `package` is what to install if there is none.
    pub fn load(component: &str, sonames: &[&str], package: &str) -> Result<Self> {
        let candidates = candidates(component, sonames);
        let mut failures = vec![];
        for path in &candidates {
            // SAFETY: a library's constructors are trusted as much as the one who installed or named it.
            let load = |()| unsafe { libloading::Library::new(path) }.map_err(|error| error.to_string());
            match crate::gpu::dynamic::check_whole(path).and_then(load) {
                Ok(library) => return Ok(Self(Box::leak(Box::new(library)))),
                Err(error) => failures.push((path, error)),
            }
        }
        // One that is there and does not load says more than the ones that are not.
        let is_there = |path: &Path| path.components().count() > 1 && path.exists();
        let telling = failures.iter().find(|(path, _)| is_there(path)).or(failures.first());
        let prefix = format!("PAPI_{}", component.to_uppercase());
        Err(Error::unavailable(
            telling.map(|(_, error)| error.clone()).unwrap_or_default(),
            format!("install {package}, or set {prefix}_ROOT to its prefix or {prefix}_LIBNAME to the library"),
        ))
    }

    /// # Safety
    ///
    /// `F` is a pointer to a function with the signature that the library gives it.
    pub unsafe fn function<F: Copy>(self, name: &str) -> Result<F> {
        // SAFETY: the caller vouches for the type, and the library is never unloaded.
        let found = unsafe { self.0.get::<F>(name.as_bytes()) };
        found.map(|function| *function).map_err(|error| Error::unavailable(error, "install a later version"))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn paths(variables: &[(&str, &str)]) -> Vec<String> {
        let variable = |name: &str| variables.iter().find(|pair| pair.0 == name).map(|pair| pair.1.into());
        let found = search("rocm_smi", &["a.so.1", "a.so"], variable);
        found.iter().map(|path| path.display().to_string()).filter(|path| !path.contains("-linux-gnu")).collect()
    }

    #[test]
    fn follows_papis_variables() {
        assert_eq!(paths(&[("PAPI_ROCMSMI_ROOT", "")]), ["a.so.1", "a.so"]);
        assert_eq!(
            paths(&[("PAPI_ROCMSMI_ROOT", "/r")]),
            ["/r/lib64/a.so.1", "/r/lib64/a.so", "/r/lib/a.so.1", "/r/lib/a.so", "a.so.1", "a.so"]
        );
        assert_eq!(
            paths(&[("PAPI_ROCM_SMI_ROOT", "/r"), ("PAPI_ROCMSMI_LIBNAME", "b.so")]),
            ["/r/lib64/b.so", "/r/lib/b.so", "b.so"]
        );
        assert_eq!(paths(&[("PAPI_ROCMSMI_ROOT", "/r"), ("PAPI_ROCMSMI_MAIN", "./b.so")]), ["./b.so"]);
    }
}
