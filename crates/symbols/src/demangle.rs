//! Symbols as their authors wrote them.

use cpp_demangle::{DemangleOptions, Symbol};

/// What compilers add to a copy or a part of a function.
const CLONE_MARKS: [&str; 8] = [".constprop", ".isra", ".part.", ".cold", ".llvm.", ".lto_priv", ".localalias", "@"];

fn cpp(symbol: &str, options: &DemangleOptions) -> Option<String> {
    let name = Symbol::new(symbol.starts_with("_Z").then_some(symbol)?).ok()?.demangle_with_options(options).ok()?;
    // An empty parameter pack leaves its comma behind.
    Some(name.replace(", >", ">"))
}

/// With its signature. SYCL names a kernel after the type information of its class.
pub fn kernel_name(symbol: &str) -> String {
    // On AMD's devices the symbol is that of the kernel's descriptor.
    let mangled = symbol.strip_suffix(".kd").unwrap_or(symbol);
    let text = cpp(mangled, &DemangleOptions::new()).unwrap_or(symbol.into());
    text.strip_prefix("typeinfo name for ").unwrap_or(&text).into()
}

/// A C++, Rust or Fortran function's qualified name, without its signature.
pub fn function_name(symbol: &str) -> String {
    let end = CLONE_MARKS.iter().filter_map(|mark| symbol.find(mark)).filter(|end| *end > 0).min();
    let symbol = &symbol[..end.unwrap_or(symbol.len())];
    // Older Rust symbols are valid C++ too, and end in a hash.
    let has_hash = symbol.rsplit_once("17h").is_some_and(|(_, hash)| hash.len() == 17 && hash.ends_with('E'));
    if let (true, Ok(name)) = (has_hash || symbol.starts_with("_R"), rustc_demangle::try_demangle(symbol)) {
        return format!("{name:#}");
    }
    let (function, outlined) = symbol.split_at(symbol.find('.').unwrap_or(symbol.len()));
    let name = cpp(function, &DemangleOptions::new().no_params().no_return_type()).or_else(|| fortran(function));
    name.map_or(symbol.into(), |name| name + outlined)
}

/// A module procedure of gfortran, ifx or flang.
fn fortran(symbol: &str) -> Option<String> {
    let gnu = || symbol.strip_prefix("__")?.split_once("_MOD_");
    let intel = || symbol.strip_suffix('_')?.split_once("_mp_");
    let flang = || symbol.strip_prefix("_QM")?.split_once('P');
    let (module, procedure) = gnu().or_else(intel).or_else(flang)?;
    Some(format!("{module}::{procedure}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn functions_are_bare_and_qualified() {
        for (symbol, name) in [
            ("_ZN4mesh6refineIdEEvPT_i.constprop.0", "mesh::refine<double>"),
            ("_Z5solvei._omp_fn.0", "solve._omp_fn.0"),
            ("_ZN4heat7diffuse17h0123456789abcdefE.llvm.77", "heat::diffuse"),
            ("_RNvCs1234_4heat7diffuse", "heat::diffuse"),
            ("__solver_MOD_relax", "solver::relax"),
            ("solver_mp_relax_", "solver::relax"),
            ("_QMsolverPrelax", "solver::relax"),
            ("memcpy@@GLIBC_2.14", "memcpy"),
            ("_Zbroken", "_Zbroken"),
        ] {
            assert_eq!(function_name(symbol), name);
        }
    }

    #[test]
    fn kernels_keep_their_signatures() {
        assert_eq!(
            ["_Z4vmulIiEvPT_", "_ZTSN3app5saxpyE", "f"].map(kernel_name),
            ["void vmul<int>(int*)", "app::saxpy", "f"]
        );
    }
}
