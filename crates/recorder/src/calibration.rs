//! Measures what an event costs on this machine, for the report's estimate of overhead.

use std::hint::black_box;
use std::time::Instant;

use tachos_wire::buffer::Buffer;
use tachos_wire::clock::Clock;
use tachos_wire::encoder::Encoder;
use tachos_wire::record::Source;

/// Picoseconds a region, from the best of a few short rounds. It takes about 0.1 ms.
pub fn event_cost(clock: &Clock) -> Option<u64> {
    const REGIONS: u64 = 250;
    let (buffer, _) = Buffer::create().ok()?;
    let mut encoder = Encoder::new(&buffer, 1).ok()?;
    let round = |_| {
        let began = Instant::now();
        for _ in 0..REGIONS {
            let encoder = black_box(&mut encoder);
            let name = black_box(c"calibration").to_bytes();
            if encoder.begin_quickly(Source::Api, None, name, || clock.ticks()).is_none() {
                let _ = encoder.begin(Source::Api, None, name, clock);
            }
            black_box(encoder).end(0, clock.ticks());
        }
        began.elapsed().as_nanos() as u64 * 1000 / REGIONS
    };
    (0..8).map(round).min()
}
