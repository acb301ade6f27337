//! Reads the GPUs' sensors on a thread of its own, since a driver may take long to answer.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};
use tachos_counters::nvml::{self, Library, SENSORS};
use tachos_journal::{Frame, Note, Readings};
use tachos_wire::record::Device;

/// Also the wait before the first reading, so that a short command never loads the library.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(100);
const LONGEST_INTERVAL: Duration = Duration::from_secs(5);
/// The thread rests this many times as long as it has computed, which keeps it to 0.2% of a core.
const REST_FACTOR: u32 = 500;
/// How long tachos's exit waits for a call into the driver.
const PATIENCE: Duration = Duration::from_secs(3);

pub struct Sensors {
    running: Option<Sender<()>>,
    frames: Receiver<Frame<'static>>,
}

impl Sensors {
    pub fn start() -> Self {
        let ((running, ended), (sender, frames)) = (channel(), channel());
        let _ = std::thread::Builder::new().spawn(move || {
            if let Err(error) = watch(&ended, &sender) {
                let _ = sender.send(note(format!("not recorded, since NVML failed: {error}")));
            }
        });
        Self { running: Some(running), frames }
    }

    pub fn take(&self) -> impl Iterator<Item = Frame<'static>> {
        self.frames.try_iter()
    }
}

impl Drop for Sensors {
    /// The library's destructors must not run while a call is in it.
    fn drop(&mut self) {
        self.running = None;
        while self.frames.recv_timeout(PATIENCE).is_ok() {}
    }
}

fn note(cause: String) -> Frame<'static> {
    Frame::Note(Note { source: "GPU sensors".into(), cause, fix: String::new() })
}

fn now(clock: ClockId) -> Duration {
    clock_gettime(clock).try_into().unwrap_or_default()
}

fn watch(ended: &Receiver<()>, frames: &Sender<Frame<'static>>) -> Result<(), nvml::Error> {
    let goes_on = |rest| ended.recv_timeout(rest) == Err(RecvTimeoutError::Timeout);
    let Some(library) = goes_on(SHORTEST_INTERVAL).then(Library::load).transpose()?.flatten() else { return Ok(()) };
    let mut gpus: Vec<_> = library.gpus()?.into_iter().map(|gpu| (gpu, Vec::from_iter(&SENSORS))).collect();
    let mut rest = Duration::ZERO;
    while goes_on(rest) {
        let began = now(ClockId::ThreadCPUTime);
        for (index, (gpu, sensors)) in (0..).zip(&mut gpus) {
            let (at, mut values) = (now(ClockId::Monotonic).as_nanos() as u64, Vec::new());
            sensors.retain(|sensor| match gpu.read(sensor) {
                Ok(value) => value.map(|value| values.push((sensor.name.into(), sensor.unit.into(), value))).is_some(),
                Err(error) => {
                    let _ =
                        frames.send(note(format!("{} of GPU {index} stops, since NVML failed: {error}", sensor.name)));
                    false
                }
            });
            let (key, name) = (Device::key_of(gpu.uuid.ok_or(index)), gpu.name.clone());
            let _ = frames.send(Frame::Readings(Readings { at, key, name, vendor: "NVIDIA".into(), values }));
        }
        rest = ((now(ClockId::ThreadCPUTime) - began) * REST_FACTOR).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL);
    }
    Ok(())
}
