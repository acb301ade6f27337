//! Performance Co-Pilot's metrics. Its daemon lets ordinary users read counters that take root, such as POWER9's nest.

mod client;

use std::ffi::CStr;

use client::{Api, Client, Metric};

use super::odometer::Odometer;
use super::{Component, Meter, Source, metered};
use crate::{Error, Event, Info, Kind, Result, Target, Value};

pub static COMPONENT: Component = Component::new("pcp", "The metrics of Performance Co-Pilot's daemon", load);

/// PAPI has the first. The daemon's thousands of others are found by name.
const LISTED: [&CStr; 2] = [c"perfevent", c"kernel.all"];

struct Daemon(Api);

fn load() -> Result<Box<dyn Source>> {
    let api = Api::load()?;
    api.connect()?;
    Ok(Box::new(Daemon(api)))
}

/// From `metric` or `metric:instance`.
fn resolve(client: &Client, name: &str) -> Result<Option<(Metric, Option<i32>)>> {
    let (metric, wanted) = name.split_once(':').map_or((name, None), |(metric, instance)| (metric, Some(instance)));
    let Some(metric) = client.metric(metric)? else { return Ok(None) };
    if !metric.is_number() {
        return Err(Error::unavailable(format!("{name} is not a number"), "read it with pminfo -f"));
    }
    let Some(instances) = client.instances(metric)? else { return Ok(wanted.is_none().then_some((metric, None))) };
    let number = match (wanted, &instances[..]) {
        (Some(wanted), _) => instances.iter().find(|(_, own)| own.eq_ignore_ascii_case(wanted)).map(|found| found.0),
        (None, [(number, _)]) => Some(*number),
        (None, []) => return Err(Error::unavailable(format!("{name} has no instance now"), "")),
        (None, _) => None,
    };
    let unknown = || {
        let stem = name.split(':').next().unwrap_or(name);
        let nearest = instances.iter().take(3).map(|(_, instance)| format!("pcp:::{stem}:{instance}")).collect();
        Error::Unknown { name: format!("pcp:::{name}"), nearest }
    };
    Ok(Some((metric, Some(number.ok_or_else(unknown)?))))
}

fn describe(client: &Client, name: &str, metric: Metric) -> Info {
    let kind = if metric.is_counter() { Kind::Count } else { Kind::Level };
    let info = Info::new(COMPONENT.name, name, kind, client.help(metric).unwrap_or("A metric of PCP's".into()));
    Info { is_real: metric.is_real(), ..info.in_unit(client.unit(metric)) }
}

impl Source for Daemon {
    fn events(&self) -> Result<Vec<Event>> {
        let (client, mut events) = (self.0.connect()?, vec![]);
        for branch in LISTED {
            // One whose agent is down is left out.
            let look_up = |name: String| Some((client.metric(&name).ok()??, name));
            let mut metrics: Vec<_> = client.names_under(branch)?.into_iter().filter_map(look_up).collect();
            metrics.sort_by_key(|(metric, _)| metric.id);
            for (metric, name) in metrics.into_iter().filter(|(metric, _)| metric.is_number()) {
                let info = describe(&client, &name, metric);
                match client.instances(metric).as_ref().map(Option::as_deref) {
                    Ok(None | Some([_])) => events.push(metered(info)),
                    Ok(Some(instances)) => events.extend(
                        instances
                            .iter()
                            .map(|(_, instance)| metered(Info { name: format!("{name}:{instance}"), ..info.clone() })),
                    ),
                    Err(_) => {}
                }
            }
        }
        Ok(events)
    }

    fn find(&self, name: &str) -> Result<Option<Event>> {
        let client = self.0.connect()?;
        Ok(resolve(&client, name)?.map(|(metric, _)| metered(describe(&client, name, metric))))
    }

    fn meter(&'static self, _: Target) -> Result<Box<dyn Meter>> {
        Ok(Box::new(Subscription { client: self.0.connect()?, ids: vec![], channels: vec![] }))
    }
}

struct Subscription {
    client: Client,
    ids: Vec<u32>,
    channels: Vec<Channel>,
}

struct Channel {
    name: String,
    metric: Metric,
    instance: Option<i32>,
    /// Only to notice a counter's fall.
    odometer: Odometer,
}

impl Channel {
    fn accept(&mut self, value: Option<Value>) -> Result<Value> {
        let value = value.ok_or_else(|| Error::failed(&self.name, "its agent has no value for it"))?;
        if self.metric.is_counter() {
            // Floats from zero up are ordered as their bits are.
            let rank = if self.metric.is_real() { value.real().to_bits() } else { value.integer().cast_unsigned() };
            self.odometer.advance(rank).map_err(|loss| Error::failed(&self.name, loss))?;
        }
        Ok(value)
    }
}

impl Meter for Subscription {
    fn add(&mut self, name: &str) -> Result<()> {
        let unknown = || Error::Unknown { name: name.into(), nearest: vec![] };
        let (metric, instance) = resolve(&self.client, name)?.ok_or_else(unknown)?;
        if !self.ids.contains(&metric.id) {
            self.ids.push(metric.id);
        }
        self.channels.push(Channel { name: name.into(), metric, instance, odometer: Odometer::default() });
        Ok(())
    }

    fn read(&mut self, values: &mut [Result<Value>]) {
        match self.client.fetch(&mut self.ids) {
            Ok(fetched) => values.iter_mut().zip(&mut self.channels).for_each(|(value, channel)| {
                *value = fetched.value(channel.metric, channel.instance).and_then(|value| channel.accept(value));
            }),
            Err(error) => values.fill(Err(error)),
        }
    }

    fn restart(&mut self) {
        self.channels.iter_mut().for_each(|channel| channel.odometer.restart());
    }
}
