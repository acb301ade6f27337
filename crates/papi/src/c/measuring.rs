//! Event sets, overflows, rates, regions and timers.

use super::{Pointer, Text, api};
use crate::abi::Histogram;
use crate::constants::*;
use crate::sets::{self, Action, Handler, Set};
use crate::{Result, components, events, high_level, library, rates, timers};

api! {
    fn PAPI_create_eventset(handle: Pointer<i32>) {
        library::require()?;
        if handle.get()? == NULL { handle.set(sets::create()?) } else { Err(EINVAL) }
    }
    fn PAPI_destroy_eventset(handle: Pointer<i32>) { sets::destroy(handle.get()?).and_then(|()| handle.set(NULL)) }
    fn PAPI_cleanup_eventset(handle: i32) { sets::with(handle, Set::clean_up) }
    fn PAPI_assign_eventset_component(handle: i32, component: i32) {
        sets::with(handle, |set| set.assign(components::checked(component)?))
    }
    fn PAPI_get_eventset_component(handle: i32) { sets::with(handle, |set| set.component()) }

    fn PAPI_add_event(handle: i32, code: i32) { sets::with(handle, |set| set.add(code)) }
    fn PAPI_add_named_event(handle: i32, name: Text) { by_name(handle, name, Set::add) }
    fn PAPI_add_events(handle: i32, codes: Pointer<i32>, count: i32) { each(handle, codes, count, Set::add) }
    fn PAPI_remove_event(handle: i32, code: i32) { sets::with(handle, |set| set.remove(code)) }
    fn PAPI_remove_named_event(handle: i32, name: Text) { by_name(handle, name, Set::remove) }
    fn PAPI_remove_events(handle: i32, codes: Pointer<i32>, count: i32) { each(handle, codes, count, Set::remove) }
    fn PAPI_num_events(handle: i32) { sets::with(handle, |set| Ok(set.len())) }
    fn PAPI_list_events(handle: i32, codes: Pointer<i32>, count: Pointer<i32>) {
        sets::with(handle, |set| match count.get()? {
            ..0 => Err(EINVAL),
            0 => count.set(set.len() as i32),
            _ => fill(codes, count, set.codes()),
        })
    }
    fn PAPI_state(handle: i32, state: Pointer<i32>) { sets::with(handle, |set| state.set(set.state())) }

    fn PAPI_start(handle: i32) { sets::with(handle, Set::start) }
    fn PAPI_stop(handle: i32, values: Pointer<i64>) { sets::with(handle, |set| set.stop(values.slice(set.len()).ok())) }
    fn PAPI_read(handle: i32, values: Pointer<i64>) { with_values(handle, values, Set::read) }
    fn PAPI_read_ts(handle: i32, values: Pointer<i64>, cycles: Pointer<i64>) {
        with_values(handle, values, Set::read).and_then(|()| cycles.set(timers::real_cycles()))
    }
    fn PAPI_accum(handle: i32, values: Pointer<i64>) { with_values(handle, values, Set::accumulate) }
    fn PAPI_write(handle: i32, values: Pointer<i64>) { with_values(handle, values, |set, values| set.write(values)) }
    fn PAPI_reset(handle: i32) { sets::with(handle, Set::reset) }

    fn PAPI_overflow(handle: i32, code: i32, threshold: i32, flags: i32, handler: Option<Handler>) {
        let is_polled = flags & OVERFLOW_FORCE_SW != 0;
        sets::with(handle, |set| set.set_trigger(code, threshold, is_polled, handler.map(Action::Call)))
    }
    fn PAPI_get_overflow_event_index(handle: i32, vector: i64, indices: Pointer<i32>, count: Pointer<i32>) {
        match sets::with(handle, |set| Ok(set.len().min(64) as i32))? {
            length if length == 0 || vector == 0 => Err(EINVAL),
            length => fill(indices, count, (0..length).filter(|index| vector >> index & 1 != 0)),
        }
    }
    fn PAPI_profil(
        buckets: usize, bytes: u32, lowest_address: usize, scale: u32, handle: i32, code: i32, threshold: i32, flags: i32,
    ) {
        profile(&[Histogram { buckets, bytes, lowest_address, scale }], handle, code, threshold, flags)
    }
    fn PAPI_sprofil(histograms: Pointer<Histogram>, count: i32, handle: i32, code: i32, threshold: i32, flags: i32) {
        profile(histograms.slice(count.max(0) as usize).unwrap_or_default(), handle, code, threshold, flags)
    }

    fn PAPI_flips_rate(code: i32, real: Pointer<f32>, cpu: Pointer<f32>, count: Pointer<i64>, millions: Pointer<f32>) {
        let code = among(code, ["PAPI_FP_INS", "PAPI_VEC_SP", "PAPI_VEC_DP"])?;
        rate(&[code], [real, cpu, millions], &[count])
    }
    fn PAPI_flops_rate(code: i32, real: Pointer<f32>, cpu: Pointer<f32>, count: Pointer<i64>, millions: Pointer<f32>) {
        let code = among(code, ["PAPI_FP_OPS", "PAPI_SP_OPS", "PAPI_DP_OPS"])?;
        rate(&[code], [real, cpu, millions], &[count])
    }
    fn PAPI_ipc(real: Pointer<f32>, cpu: Pointer<f32>, instructions: Pointer<i64>, ratio: Pointer<f32>) {
        rate(&["PAPI_TOT_INS", "PAPI_TOT_CYC"].map(rates::preset), [real, cpu, ratio], &[instructions])
    }
    fn PAPI_epc(
        code: i32, real: Pointer<f32>, cpu: Pointer<f32>, reference: Pointer<i64>, cycles: Pointer<i64>,
        count: Pointer<i64>, ratio: Pointer<f32>,
    ) {
        let mut codes = ["PAPI_TOT_INS", "PAPI_TOT_CYC", "PAPI_REF_CYC"].map(rates::preset);
        codes[0] = if code == 0 { codes[0] } else { code };
        rate(&codes, [real, cpu, ratio], &[count, cycles, reference])
    }
    fn PAPI_rate_stop() { rates::stop() }

    fn PAPI_hl_region_begin(name: Text) { high_level::begin(name.bytes()?) }
    fn PAPI_hl_read(name: Text) { high_level::read(name.bytes()?) }
    fn PAPI_hl_region_end(name: Text) { high_level::end(name.bytes()?) }
    fn PAPI_hl_stop() { high_level::stop() }
}

#[inline(always)]
fn with_values(handle: i32, values: Pointer<i64>, work: impl FnOnce(&mut Set, &mut [i64]) -> Result) -> Result {
    sets::with(handle, |set| set.component().and_then(|_| work(set, values.slice(set.len())?)))
}

fn by_name(handle: i32, name: Text, work: fn(&mut Set, i32) -> Result) -> Result {
    let code = events::code(&name.get()?)?;
    sets::with(handle, |set| work(set, code))
}

/// After a failure that is not the first event's, it gives how many succeeded.
fn each(handle: i32, codes: Pointer<i32>, count: i32, work: fn(&mut Set, i32) -> Result) -> Result<usize> {
    let codes = codes.slice(usize::try_from(count).ok().filter(|count| *count > 0).ok_or(EINVAL)?)?;
    for (done, code) in codes.iter().enumerate() {
        if let Err(error) = sets::with(handle, |set| work(set, *code)) {
            return if done == 0 { Err(error) } else { Ok(done) };
        }
    }
    Ok(0)
}

/// `count` has the array's length, and gets how much of it was used.
pub(super) fn fill<T>(array: Pointer<T>, count: Pointer<i32>, items: impl Iterator<Item = T>) -> Result {
    let room = usize::try_from(count.get()?).ok().filter(|room| *room > 0).ok_or(EINVAL)?;
    count.set(array.slice(room)?.iter_mut().zip(items).fold(0, |used, (slot, item)| {
        *slot = item;
        used + 1
    }))
}

fn profile(histograms: &[Histogram], handle: i32, code: i32, threshold: i32, flags: i32) -> Result {
    let is_sound = |it: &Histogram| matches!(it.scale, 2..=0x1_0000 | 0x2_0000) && (it.buckets != 0 || it.bytes == 0);
    let is_valid =
        !histograms.is_empty() && histograms.iter().all(is_sound) && (flags & PROFIL_BUCKETS).count_ones() <= 1;
    let action = is_valid.then(|| Action::Profile(histograms.into(), flags));
    sets::with(handle, |set| set.set_trigger(code, threshold, flags & PROFIL_FORCE_SW != 0, action))
}

fn among(code: i32, presets: [&str; 3]) -> Result<i32> {
    if presets.map(rates::preset).contains(&code) { Ok(code) } else { Err(ENOEVNT) }
}

/// The ratio is of the first event to the second, or else to microseconds of CPU time.
fn rate(codes: &[i32], reals: [Pointer<f32>; 3], counts: &[Pointer<i64>]) -> Result {
    if reals.iter().any(|it| it.is_null()) || counts.iter().any(|it| it.is_null()) {
        return Err(EINVAL);
    }
    let stretch = rates::measure(codes)?;
    let divisor = if codes.len() > 1 { stretch.counts[1] as f32 } else { stretch.cpu_seconds * 1e6 };
    let ratio = if divisor > 0.0 { stretch.counts[0] as f32 / divisor } else { 0.0 };
    reals.iter().zip([stretch.real_seconds, stretch.cpu_seconds, ratio]).try_for_each(|(out, real)| out.set(real))?;
    counts.iter().zip(stretch.counts).try_for_each(|(out, count)| out.set(count))
}

macro_rules! timers {
    ($($name:ident = $time:expr;)*) => {$(
        #[unsafe(no_mangle)]
        pub extern "C" fn $name() -> i64 {
            $time
        }
    )*};
}

timers! {
    PAPI_get_real_cyc = timers::real_cycles();
    PAPI_get_real_nsec = timers::real_ns();
    PAPI_get_real_usec = timers::real_ns() / 1000;
    PAPI_get_virt_cyc = timers::virtual_cycles();
    PAPI_get_virt_nsec = timers::virtual_ns();
    PAPI_get_virt_usec = timers::virtual_ns() / 1000;
}
