//! Reads PAPI's files of events. It looks up no name.

use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use super::compose::chain;
use super::cpu;
use super::syntax::{self, Token};
use crate::{Error, Formula, Result, Step};

/// PAPI's own table, for all CPUs, has under 200 kB.
const LARGEST: u64 = 4 << 20;
const LABELS: [&str; 3] = ["SDESC", "LDESC", "NOTE"];
const TYPES: &str =
    "NOT_DERIVED, DERIVED_ADD, DERIVED_SUB, DERIVED_POSTFIX, DERIVED_INFIX, DERIVED_CMPD, DERIVED_PS or DERIVED_ADD_PS";

/// An `EVENT` or `PRESET` line.
#[derive(Clone, Debug)]
pub struct Line {
    pub path: Arc<PathBuf>,
    pub number: u64,
    pub name: String,
    /// The names in the `CPU` lines above it. With none, it holds everywhere.
    pub cpus: Arc<Vec<String>>,
    /// Its steps and its terms' names, or what is wrong with it. That spoils no other line.
    pub formula: Result<(Vec<Step>, Vec<String>), String>,
    /// One for each of [`LABELS`].
    pub texts: [String; 3],
}

impl Line {
    pub fn error(&self, cause: impl std::fmt::Display) -> Error {
        Error::Definitions {
            path: self.path.to_path_buf(),
            line: self.number,
            cause: format!("{}: {cause}", self.name),
        }
    }
}

pub fn read(path: &Path) -> Result<Vec<Line>> {
    let (mut bytes, wrong) = (vec![], |cause: String| Error::malformed(&path.to_string_lossy(), cause));
    let outcome = std::fs::File::open(path).and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes));
    if outcome.map_err(|error| wrong(error.to_string()))? as u64 > LARGEST {
        return Err(wrong(format!("it is larger than {} MiB", LARGEST >> 20)));
    }
    parse(path, &encoding_rs::UTF_8.decode(&bytes).0)
}

fn parse(path: &Path, text: &str) -> Result<Vec<Line>> {
    let (path, mut lines) = (Arc::new(path.to_owned()), vec![]);
    let (mut cpus, mut is_listing_cpus, mut first_stray) = (Arc::<Vec<_>>::default(), false, None);
    let mut splitter = Splitter::default();
    for (number, line) in (1..).zip(text.lines().flat_map(|line| line.split('\r'))) {
        let (separator, fields) = splitter.fields(line);
        let [keyword, rest @ ..] = &fields[..] else { continue };
        let is_any = |keywords: &[&str]| keywords.iter().any(|known| known.eq_ignore_ascii_case(keyword));
        let is_known = is_any(&["EVENT", "PRESET"]);
        let has_type = rest.get(1).is_some_and(|kind| kind.to_ascii_uppercase().contains("DERIVED"));
        // `cuda,ga100` begins a GPU's presets. A misspelt `CPU` must not pass for a remark either.
        let is_heading = rest.len() == 1 && keyword.len() <= 4 && !(cpus.is_empty() && lines.is_empty());
        match rest {
            _ if keyword.starts_with('#') => {}
            [name, rest @ ..] if is_known || has_type => {
                let (formula, texts) =
                    rest.split_at(rest.iter().position(|it| label(it).is_some()).unwrap_or(rest.len()));
                let formula = match is_known {
                    true => read_formula(formula),
                    false => Err(format!("its line starts with {keyword}, not with EVENT or PRESET")),
                };
                let (path, name, texts) = (path.clone(), name.clone(), read_texts(texts, separator));
                lines.push(Line { path, number, name, cpus: cpus.clone(), formula, texts });
                is_listing_cpus = false;
            }
            [name, ..] if is_heading || is_any(&["CPU", "cuda", "rocm"]) => {
                if !std::mem::replace(&mut is_listing_cpus, true) {
                    cpus = Arc::default();
                }
                Arc::make_mut(&mut cpus).push(if is_any(&["CPU"]) {
                    name.clone()
                } else {
                    format!("{keyword},{name}")
                });
            }
            _ => _ = first_stray.get_or_insert(number),
        }
    }
    match first_stray {
        Some(line) if lines.is_empty() => {
            let cause = "expected EVENT,NAME,TYPE,… or CPU,NAME, and the file has no event".into();
            Err(Error::Definitions { path: path.to_path_buf(), line, cause })
        }
        _ => Ok(lines),
    }
}

/// Splits each line alone, so that a stray quote cannot swallow the next.
#[derive(Default)]
struct Splitter {
    /// By their separators. Making one takes far longer than reading a line.
    readers: std::collections::BTreeMap<char, csv_core::Reader>,
}

impl Splitter {
    /// The separator is what follows the first word. Empty fields are dropped, as PAPI drops them.
    fn fields(&mut self, line: &str) -> (char, Vec<String>) {
        let after_word = line.trim().trim_start_matches(|c: char| c.is_alphanumeric() || c == '"').trim_start();
        let separator = after_word.chars().next().filter(|c| ",;|".contains(*c)).unwrap_or('\t');
        let new = || csv_core::ReaderBuilder::new().delimiter(separator as u8).build();
        let (reader, line) = (self.readers.entry(separator).or_insert_with(new), line.trim().as_bytes());
        let (mut text, mut ends) = (vec![0; line.len() + 1], vec![0; line.len() + 2]);
        reader.reset();
        let (_, _, written, ended) = reader.read_record(line, &mut text, &mut ends[1..]);
        let (.., last) = reader.read_record(&[], &mut text[written..], &mut ends[1 + ended..]);
        let fields = ends[..=ended + last].windows(2).map(|ends| String::from_utf8_lossy(&text[ends[0]..ends[1]]));
        (separator, fields.map(|field| unquoted(&field).to_owned()).filter(|field| !field.is_empty()).collect())
    }
}

fn unquoted(text: &str) -> &str {
    let text = text.trim();
    let quotes = [('"', '"'), ('\'', '\''), ('“', '”'), ('‘', '’')];
    quotes.iter().find_map(|(open, close)| text.strip_prefix(*open)?.strip_suffix(*close)).unwrap_or(text).trim()
}

fn label(field: &str) -> Option<usize> {
    LABELS.iter().position(|label| label.eq_ignore_ascii_case(field))
}

/// A text runs to the next label, since PAPI's files leave commas in single quotes and in none.
fn read_texts(fields: &[String], separator: char) -> [String; 3] {
    let mut texts = [const { String::new() }; 3];
    for part in fields.chunk_by(|_, next| label(next).is_none()) {
        if let Some(index) = label(&part[0]) {
            texts[index] = unquoted(&part[1..].join(&format!("{separator} "))).into();
        }
    }
    texts
}

/// `fields` are the type, the formula if the type has one, and the terms.
fn read_formula(fields: &[String]) -> Result<(Vec<Step>, Vec<String>), String> {
    let [kind, rest @ ..] = fields else { return Err(format!("its type is missing: {TYPES}")) };
    let frequency = || cpu::top_frequency().map(Step::Number).ok_or("the CPU's frequency is not known");
    let step = |token| match token {
        Token::Step(step) => Ok(step),
        Token::Name("#") => Ok(frequency()?),
        Token::Name(name) => (name.strip_prefix(['N', 'n']).and_then(|index| index.parse().ok()).map(Step::Operand))
            .ok_or_else(|| format!("{name} is not a number, an operator, # or a term such as N0")),
    };
    let steps = |tokens: Result<Vec<_>, _>| tokens?.into_iter().map(step).collect::<Result<Vec<_>, String>>();
    let in_a_second =
        |sum: Vec<_>| Ok::<_, &str>([sum, vec![frequency()?, Step::Multiply, Step::Operand(0), Step::Divide]].concat());
    let (steps, terms) = match (&*kind.to_ascii_uppercase(), rest) {
        ("DERIVED_POSTFIX", [formula, terms @ ..]) => (steps(syntax::postfix(formula))?, terms),
        ("DERIVED_INFIX", [formula, terms @ ..]) => (steps(syntax::infix(formula))?, terms),
        ("NOT_DERIVED", [_, _, ..]) => return Err(format!("NOT_DERIVED takes one term, not {}", rest.len())),
        ("NOT_DERIVED" | "DERIVED_CMPD", _) => (vec![Step::Operand(0)], rest),
        ("DERIVED_ADD", _) => (chain(0, rest.len(), Step::Add), rest),
        ("DERIVED_SUB", _) => (chain(0, rest.len(), Step::Subtract), rest),
        // The first term is the cycles.
        ("DERIVED_PS", [_, _]) | ("DERIVED_ADD_PS", _) => (in_a_second(chain(1, rest.len(), Step::Add))?, rest),
        ("DERIVED_PS", _) => return Err("DERIVED_PS takes two terms: the cycles, and what is counted".into()),
        ("DERIVED_POSTFIX" | "DERIVED_INFIX", []) => return Err("its formula is missing".into()),
        _ => return Err(format!("{kind} is not {TYPES}")),
    };
    Ok((Formula::new(steps, terms.len())?.steps().into(), terms.into()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const CLEAN: &str = "# \"Mine\nCPU,skx\nCPU,clx\nEVENT,a,DERIVED_INFIX,N0+2*N1,x,y:u,LDESC,\"One, two\",SDESC,One\n\
                         CPU,spr\nPRESET,b,DERIVED_SUB,x,y,z\n";

    fn summary(text: &str) -> Vec<String> {
        let describe = |line: Line| {
            let formula = line.formula.map(|(steps, terms)| syntax::write_infix(&steps, |index| terms[index].clone()));
            format!("{} on {}: {} {:?}", line.name, line.cpus.join(" "), formula.unwrap_or_else(|it| it), line.texts)
        };
        parse("events.csv".as_ref(), text).unwrap().into_iter().map(describe).collect()
    }

    #[test]
    fn reads_files_as_people_save_them() {
        let expected = [r#"a on skx clx: x + 2 * y:u ["One", "One, two", ""]"#, r#"b on spr: x - y - z ["", "", ""]"#];
        let separated = |by| CLEAN.replace(',', by).replace(&format!("{by} two"), ", two");
        for text in [
            CLEAN.into(),
            CLEAN.replace('\n', "\r\n"),
            CLEAN.replace('\n', "\r"),
            CLEAN.replace('\n', ",,\n\n,,,\n"),
            CLEAN.replace('"', "'"),
            CLEAN.replace("EVENT", "Event").replace("CPU", "cpu").replace("DERIVED_SUB", "derived_sub"),
            format!("My events, May\n{CLEAN}The end\n"),
            separated(";"),
            separated("\t"),
            separated(" , "),
        ] {
            assert_eq!(summary(&text), expected, "{text:?}");
        }
    }

    #[test]
    fn a_wrong_line_has_its_cause_and_spoils_no_other() {
        for (line, cause) in [
            ("EVNT,a,NOT_DERIVED,x", "starts with EVNT"),
            ("EVENT,a", "type is missing"),
            ("EVENT,a,DERIVED_MUL,x,y", "DERIVED_MUL is not"),
            ("EVENT,a,NOT_DERIVED,x,y", "one term"),
            ("EVENT,a,DERIVED_ADD", "no event for N0"),
            ("EVENT,a,DERIVED_POSTFIX,N0|N2|+|,x,y", "no event for N2"),
            ("EVENT,a,DERIVED_POSTFIX,N0|N1|%|,x,y", "% is not"),
            ("EVENT,a,DERIVED_INFIX,(N0+N1,x,y", ") is missing"),
        ] {
            let lines = summary(&format!("{line}\nEVENT,b,NOT_DERIVED,x"));
            assert!(lines[0].contains(cause) && lines[1].starts_with("b on : x "), "{lines:?}");
        }
        assert!(matches!(parse("".as_ref(), "\nname,value\n"), Err(Error::Definitions { line: 2, .. })));
        assert!(summary("CPU,perf\nCUP,skx\nEVENT,a,NOT_DERIVED,x")[0].starts_with("a on perf CUP,skx:"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: proptest::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn damage_to_one_line_leaves_the_next(damage in "[-,;|\"'()+*/#N0-2é\t ]{0,24}") {
            let lines = summary(&format!("EVENT,a,DERIVED_INFIX,{damage},x\nEVENT,b,NOT_DERIVED,x"));
            prop_assert!(lines.len() == 2 && lines[1].starts_with("b on : x "));
        }
    }
}
