//! Shortens names. A C++ name gives up what says least first: parameters, namespaces, then inner template arguments.

use unicode_width::{UnicodeWidthChar, UnicodeWidthStr};

/// Deeper template arguments go in one step, which bounds the work on a monstrous name.
const DEEPEST_KEPT: usize = 6;

/// A form that fits in `column` if little is lost by that, and else one that fits in `line`.
pub fn shortened(name: &str, column: usize, line: usize) -> String {
    let bare = without_signature(name);
    if let Some(short) = [name, bare].into_iter().find(|form| form.width() <= column) {
        return short.into();
    }
    if bare.width() <= line {
        return bare.into();
    }
    let local = if bare.contains('<') { without_namespaces(bare) } else { bare.into() };
    let mut forms = (1..=DEEPEST_KEPT).rev().map(|depth| to_depth(&local, depth));
    forms.find(|form| form.width() <= line).unwrap_or_else(|| elided(&to_depth(&local, 1), line))
}

/// Keeps both ends.
pub fn elided(text: &str, width: usize) -> String {
    if text.width() <= width {
        return text.into();
    }
    let tail = width / 3;
    let ending: String = fitting(text.chars().rev(), tail).collect();
    fitting(text.chars(), width.saturating_sub(tail + 1)).chain(['…']).chain(ending.chars().rev()).collect()
}

fn fitting(characters: impl Iterator<Item = char>, width: usize) -> impl Iterator<Item = char> {
    characters.scan(0, move |used, c| {
        *used += c.width().unwrap_or(0);
        (*used <= width).then_some(c)
    })
}

/// Plain names such as `load (cold)` and `step(3)` keep their brackets.
fn without_signature(name: &str) -> &str {
    let function = name.trim_end_matches(" [clone .kd]").trim_end_matches(" const");
    let mut depth = 0;
    let opening = function.rfind(|c| {
        depth += i32::from(c == ')') - i32::from(c == '(');
        depth == 0
    });
    match opening.filter(|_| function.ends_with(')')).map(|at| function.split_at(at)) {
        Some((head, parameters))
            if !head.ends_with(' ')
                && (head.contains("::") || head.ends_with('>') || parameters.contains(['*', '&'])) =>
        {
            head.strip_prefix("void ").unwrap_or(head)
        }
        _ => name,
    }
}

fn without_namespaces(name: &str) -> String {
    let name = name.replace("(anonymous namespace)::", "").replace("> >", ">>").replace("> >", ">>");
    let mut pieces = name.split("::").peekable();
    let mut short = String::new();
    while let Some(piece) = pieces.next() {
        let kept = piece.trim_end_matches(|c: char| c.is_alphanumeric() || c == '_');
        match pieces.peek() {
            None => short += piece,
            // A member of a template keeps its owner, and Rust's closures and generic arguments their function.
            Some(next) if kept.len() == piece.len() || next.starts_with(['<', '{']) => short += &format!("{piece}::"),
            Some(_) => short += kept,
        }
    }
    short
}

/// Replaces the template arguments that are nested deeper than `limit`.
fn to_depth(name: &str, limit: usize) -> String {
    let (mut short, mut depth) = (String::new(), 0usize);
    for c in name.chars() {
        depth = depth.saturating_sub(usize::from(c == '>'));
        if depth <= limit {
            short.push(c);
            short.extend((c == '<' && depth == limit).then_some('…'));
        }
        depth += usize::from(c == '<');
    }
    short
}

#[cfg(test)]
mod tests {
    use super::*;

    const ADD: &str = "void at::native::vectorized_elementwise_kernel<4, at::native::CUDAFunctor_add<float>, \
        std::array<char*, 3ul> >(int, at::native::CUDAFunctor_add<float>, std::array<char*, 3ul>)";

    #[test]
    fn keeps_what_tells_kernels_apart() {
        assert_eq!(
            shortened(ADD, 30, 78),
            "vectorized_elementwise_kernel<4, CUDAFunctor_add<float>, array<char*, 3ul>>"
        );
        assert_eq!(shortened(ADD, 30, 64), "vectorized_elementwise_kernel<4, CUDAFunctor_add<…>, array<…>>");
        assert_eq!(shortened("void lib::scale<float>(float*, int)", 20, 78), "lib::scale<float>");
        assert_eq!(shortened("pool::run::<alloc::vec::Vec<u8>>::{closure#0}", 10, 30), "run::<Vec<u8>>::{closure#0}");
        assert_eq!(shortened("transpose(float*, float const*, int)", 20, 78), "transpose");
    }

    #[test]
    fn leaves_plain_names_their_words() {
        for name in [
            "load the mesh (cold cache, 4 ranks)",
            "multigrid_v_cycle_level(3)",
            "a < b and c > d, or so",
            "model/attention.py:123(forward)",
        ] {
            assert_eq!(shortened(name, 10, 78), name);
        }
        assert!(shortened(&format!("aten::conv2d, sizes = {:?}", [1; 40]), 10, 78).starts_with("aten::conv2d"));
        assert_eq!(shortened("0123456789abcdefghij", 5, 10), "012345…hij");
    }

    #[test]
    fn always_fits() {
        for name in [ADD, &"界".repeat(100), &"<".repeat(5000), &">::(".repeat(100), &")".repeat(100)] {
            assert!((1..100).all(|line| shortened(name, line / 2, line).width() <= line), "{name}");
        }
    }
}
