//! One HTML page that shows a trace or a diff, offline.
//!
//! The page's scripts are in `page/`, as modules that need no build. All data is gzipped and in base64, so no name can
//! be taken for markup: a length, that much JSON, and then the numbers that the JSON describes.

#![forbid(unsafe_code)]

mod rows;
mod stacks;
mod timeline;

use std::io::Write;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::write::GzEncoder;
use serde_json::{Value, json};

pub use timeline::Timeline;

/// Each before those that use it as they load.
const SCRIPTS: [&str; 11] = [
    include_str!("../page/format.js"),
    include_str!("../page/data.js"),
    include_str!("../page/state.js"),
    include_str!("../page/layout.js"),
    include_str!("../page/timeline.js"),
    include_str!("../page/input.js"),
    include_str!("../page/table.js"),
    include_str!("../page/flame.js"),
    include_str!("../page/panel.js"),
    include_str!("../page/diff.js"),
    include_str!("../page/main.js"),
];

/// `report` is as `Report` in `page/data.js` says.
pub fn page(report: &Value, timeline: Option<Timeline>) -> String {
    let mut numbers = Numbers::default();
    let json =
        json!({"report": report, "timeline": timeline.map(|timeline| timeline.encode(&mut numbers))}).to_string();
    let mut packed = GzEncoder::new(Vec::new(), Compression::new(4));
    let parts = [&(json.len() as u32).to_le_bytes()[..], json.as_bytes(), &numbers.0];
    let packed = parts
        .iter()
        .try_for_each(|part| packed.write_all(part))
        .and_then(|()| packed.finish())
        .expect("memory takes any write");
    // As one script, the modules need no imports.
    let lines = SCRIPTS.iter().flat_map(|script| script.lines()).filter(|line| !line.starts_with("import "));
    let script: String = lines.flat_map(|line| [line.strip_prefix("export ").unwrap_or(line), "\n"]).collect();
    include_str!("../page/page.html")
        .replacen("/* style */", include_str!("../page/page.css"), 1)
        .replacen("/* script */", &script, 1)
        .replacen("<!-- data -->", &BASE64_STANDARD.encode(packed), 1)
}

/// In LEB128.
#[derive(Default)]
struct Numbers(Vec<u8>);

impl Numbers {
    fn extend(&mut self, numbers: impl IntoIterator<Item = u64>) {
        for mut number in numbers {
            while number >= 0x80 {
                self.0.push(number as u8 | 0x80);
                number >>= 7;
            }
            self.0.push(number as u8);
        }
    }

    /// Each as its difference from the one before, with the sign in the lowest bit.
    fn extend_by_steps(&mut self, numbers: impl IntoIterator<Item = i64>) {
        let steps =
            numbers.into_iter().scan(0, |last, number| Some(number.wrapping_sub(std::mem::replace(last, number))));
        self.extend(steps.map(|step| (step << 1 ^ step >> 63).cast_unsigned()));
    }
}
