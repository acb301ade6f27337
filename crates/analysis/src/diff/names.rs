//! A name without the parts that change from one build or run to the next.

type Belongs = fn(char) -> bool;

/// Each with whether a character belongs to what follows it, which is dropped.
const VOLATILE: [(&str, Belongs); 10] = [
    // PyTorch numbers each operator that it marks.
    (", op_id = ", |c| c.is_ascii_digit() || c == '#'),
    (", seq = ", |c| c.is_ascii_digit() || c == '#'),
    ("_GLOBAL__N_", |c| c.is_ascii_alphanumeric() || c == '_'),
    ("._omp_fn.", |c| c.is_ascii_digit()),
    (".omp_outlined", |c| c.is_ascii_digit() || c == '.' || c == '_'),
    (".llvm.", |c| c.is_ascii_digit()),
    ("$_", |c| c.is_ascii_digit()),
    ("#", |c| c.is_ascii_digit()),
    (" at 0x", |c| c.is_ascii_hexdigit()),
    (".py(", |c| c.is_ascii_digit()),
];

pub fn stable(name: &str) -> String {
    let name = name.trim_end_matches(".kd");
    // The two numbers are the source file's device and inode.
    let function = name.strip_prefix("__omp_offloading_").and_then(|rest| rest.splitn(3, '_').nth(2));
    let mut name = function.map_or(name.into(), |function| format!("__omp_offloading_{function}"));
    for (mark, is_volatile) in VOLATILE {
        if name.contains(mark) {
            let mut pieces = name.split(mark);
            let first = pieces.next().unwrap_or_default().to_owned();
            name = pieces.fold(first, |name, piece| name + mark + piece.trim_start_matches(is_volatile));
        }
    }
    let name = name.replace(", op_id = ", "").replace(", seq = ", "");
    // A construct's line, and the number that TorchInductor gives each kernel.
    let bare = name.trim_end_matches(|c: char| c.is_ascii_digit());
    let has_number = name.starts_with("omp ") && bare.ends_with(':')
        || name.starts_with("__omp_offloading_") && bare.ends_with("_l")
        || name.starts_with("triton_") && bare.ends_with('_');
    if has_number { bare.trim_end_matches([':', '_']).into() } else { name }
}

#[cfg(test)]
mod tests {
    use super::stable;

    #[test]
    fn builds_match_and_different_things_do_not() {
        for [one, other] in [
            ["__omp_offloading_fe00_98ca79__Z4vmulIiEvPT_i_l51", "__omp_offloading_801_2a__Z4vmulIiEvPT_i_l60.kd"],
            ["omp parallel @ solve heat.c:41", "omp parallel @ solve heat.c:45"],
            ["triton_poi_fused_add_3", "triton_poi_fused_add_12"],
            ["main::{lambda(int)#1}", "main::{lambda(int)#2}"],
            ["aten::mm, seq = 4, op_id = 12", "aten::mm, seq = #, op_id = #"],
            ["ProfilerStep#7", "ProfilerStep#8"],
            ["model.py(12): forward", "model.py(14): forward"],
            ["solve._omp_fn.0", "solve._omp_fn.1"],
        ] {
            assert_eq!(stable(one), stable(other));
        }
        for [one, other] in [
            ["gemm<128>", "gemm<256>"],
            ["layer_1", "layer_2"],
            ["__omp_offloading_1_2_add_l5", "__omp_offloading_1_2_dec_l5"],
        ] {
            assert_ne!(stable(one), stable(other));
        }
    }
}
