//! The rate calls. Each thread has a set of its own for them, beside any others.

use std::cell::RefCell;

use crate::constants::*;
use crate::sets::Set;
use crate::{Result, events, library, timers};

/// Since the last call.
#[derive(Default)]
pub struct Stretch {
    pub real_seconds: f32,
    pub cpu_seconds: f32,
    pub counts: [i64; 3],
}

struct Running {
    codes: Vec<i32>,
    set: Set,
    /// Real and CPU time.
    since: [i64; 2],
}

thread_local!(static RUNNING: RefCell<Option<Running>> = const { RefCell::new(None) });

pub fn preset(name: &str) -> i32 {
    events::presets().find(|preset| preset.name == name).map_or(0, |preset| preset.code.cast_signed())
}

/// The first call for these events starts them, and gives zeros. The third is left out if it cannot be counted.
pub fn measure(codes: &[i32]) -> Result<Stretch> {
    library::start();
    let now = || [timers::real_ns(), timers::virtual_ns()];
    let step = |running: &mut Option<Running>| {
        if let Some(Running { set, since, .. }) = running.as_mut().filter(|running| running.codes == codes) {
            let mut sums = [0; 3];
            set.accumulate(&mut sums)?;
            let (before, after) = (std::mem::replace(since, now()), *since);
            let [real_seconds, cpu_seconds] = [0, 1].map(|clock| ((after[clock] - before[clock]) as f64 / 1e9) as f32);
            // An event that is wanted twice is in the set once.
            let count = |index| {
                codes.get(index).and_then(|code| set.codes().position(|own| own == *code)).map_or(0, |at| sums[at])
            };
            return Ok(Stretch { real_seconds, cpu_seconds, counts: std::array::from_fn(count) });
        }
        *running = None;
        let mut set = Set::new(NULL);
        for (index, code) in codes.iter().enumerate().filter(|(index, code)| !codes[..*index].contains(code)) {
            set.add(*code).or_else(|error| if index < 2 { Err(error) } else { Ok(()) })?;
        }
        set.start()?;
        *running = Some(Running { codes: codes.into(), set, since: now() });
        Ok(Stretch::default())
    };
    RUNNING.try_with(|running| step(&mut running.borrow_mut())).unwrap_or(Err(EMISC))
}

pub fn stop() -> Result {
    RUNNING.try_with(RefCell::take).ok().flatten().map(drop).ok_or(ENOEVNT)
}
