//! The event lists of PAPI's Counter Analysis Toolkit: on each line a name, and how many qualifiers to add to it.

use std::io::Read;
use std::path::Path;

use tachos_counters::{Error, Result, pfm};

const LARGEST: u64 = 4 << 20;
/// The most that one name may stand for.
const MOST_COMBINATIONS: usize = 10_000;

pub struct Listed {
    pub line: u64,
    pub name: String,
    pub qualifiers: usize,
}

pub fn read_list(path: &Path) -> Result<Vec<Listed>> {
    let (mut bytes, failed) = (Vec::new(), |cause: String| Error::Failed { what: path.display().to_string(), cause });
    let read = std::fs::File::open(path).and_then(|file| file.take(LARGEST + 1).read_to_end(&mut bytes));
    if read.map_err(|error| failed(error.to_string()))? as u64 > LARGEST {
        return Err(failed(format!("it is larger than {} MiB", LARGEST >> 20)));
    }
    let listed = parse(&encoding_rs::UTF_8.decode(&bytes).0);
    let listed = listed.map_err(|(line, cause)| Error::Definitions { path: path.into(), line, cause })?;
    if listed.is_empty() { Err(failed("it names no event".into())) } else { Ok(listed) }
}

fn parse(text: &str) -> Result<Vec<Listed>, (u64, String)> {
    let is_gap = |c: char| c.is_whitespace() || ",;|\"".contains(c);
    let mut listed = Vec::new();
    for (line, text) in (1..).zip(text.replace("\r\n", "\n").split(['\n', '\r'])) {
        let text = text.split('#').next().unwrap_or_default().trim_matches(is_gap);
        let (name, count) =
            text.rsplit_once(is_gap).map_or((text, ""), |(name, count)| (name.trim_matches(is_gap), count));
        let is_title = || {
            listed.is_empty()
                && text.to_lowercase().split(is_gap).any(|word| ["event", "events", "name"].contains(&word))
        };
        let cause = match count.parse() {
            _ if text.is_empty() => continue,
            Ok(qualifiers) if !name.contains(char::is_whitespace) => {
                listed.push(Listed { line, name: name.into(), qualifiers });
                continue;
            }
            _ if is_title() => continue,
            _ if count.is_empty() => format!("{name:.80} lacks its number of qualifiers; 0 takes it as it is"),
            Err(_) if !name.contains(char::is_whitespace) => format!("{count:.80} is no number of qualifiers"),
            _ => format!("\"{text:.80}\" is more than a name and a number"),
        };
        return Err((line, cause));
    }
    Ok(listed)
}

/// The name with each choice of so many of its unit masks. As in the toolkit, one that has too few stands for itself.
pub fn with_qualifiers(name: &str, count: usize) -> Result<Vec<String>> {
    let (prefix, bare) = name.split_once("::").map_or((None, name), |(pmu, bare)| (Some(pmu), bare));
    let pmus = (count > 0).then(pfm::pmus).and_then(Result::ok).unwrap_or_default().iter();
    let mut events = pmus
        .filter(|pmu| prefix.is_none_or(|prefix| prefix.eq_ignore_ascii_case(&pmu.name)))
        .flat_map(pfm::Pmu::events);
    let event = events.find(|event| event.name.eq_ignore_ascii_case(bare));
    let masks: Vec<_> = event.iter().flat_map(|event| event.unit_masks()).map(|mask| &mask.name).collect();
    // Each with the first mask that may still follow.
    let mut names = vec![(name.to_owned(), 0)];
    for left in (0..if count <= masks.len() { count } else { 0 }).rev() {
        let longer = |(name, first): &(String, usize)| {
            Vec::from_iter((*first..masks.len() - left).map(|next| (format!("{name}:{}", masks[next]), next + 1)))
        };
        names = names.iter().flat_map(longer).take(MOST_COMBINATIONS + 1).collect();
        if names.len() > MOST_COMBINATIONS {
            let cause = format!("{count} of its {} qualifiers make more than {MOST_COMBINATIONS} events", masks.len());
            return Err(Error::Malformed { text: name.into(), cause });
        }
    }
    Ok(names.into_iter().map(|(name, _)| name).collect())
}
