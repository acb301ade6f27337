use tachos_counters::{Error, Value};

use crate::machine::*;

#[test]
fn reads_and_writes_the_servers_cap() {
    on_machine(|machine| {
        let folder = "sys/firmware/opal/powercap/system-powercap";
        machine.write_all(folder, &[("powercap-min", "1945"), ("powercap-max", "3050"), ("powercap-current", "3000")]);
        let all = ["MIN_POWER", "MAX_POWER", "CURRENT_POWER"];
        assert_eq!(names("powercap_ppc"), all);
        let mut set = started("powercap_ppc", &all);
        assert_eq!(set.write(1, Value::Integer(2000)), Err(Error::ReadOnly));
        set.write(2, Value::Integer(2000)).unwrap();
        assert_eq!(values(&mut set), [1945, 3050, 2000]);
    });
}

const EXPORT: &str = "sys/firmware/opal/exports/occ_inband_sensors";
const BLOCK: u64 = 150 * 1024;
const PING: u64 = 0xDC00;
const PONG: u64 = 0x18C00;
const POWER: u64 = 8;
const VOLTAGE: u64 = 56;
const THROTTLES: u64 = 104;

fn add_controller(machine: &Machine, block: u64) {
    let put = |offset, parts: &[&[u8]]| machine.write_at(EXPORT, block + offset, &parts.concat());
    let word = |number: u64| (number as u32).to_be_bytes();
    put(0, &[&vec![0; BLOCK as usize]]);
    put(0, &[&[1, 1, 0, 3, 1, 0, 0, 0], &word(0x400), &[1, 48, 0, 0], &word(PING), &word(PONG)]);
    let (one, tenth, two_thousand) = ([0, 0, 1, 0], [0, 0, 1, 0xFF], [0, 0, 2, 3]);
    let sensors = [
        ("PWRSYS", "W", one, 1, POWER),
        ("VOLTVDD", "mV", tenth, 1, VOLTAGE),
        ("PROCPWRTHROT", "#", one, 2, THROTTLES),
    ];
    for (at, (name, unit, scale, structure, record)) in (0x400..).step_by(48).zip(sensors) {
        put(at, &[name.as_bytes()]);
        put(at + 16, &[unit.as_bytes()]);
        put(at + 22, &[&two_thousand, &scale, &[0, 0x80, 0, 1, structure], &word(record)]);
    }
    put(PING, &[&[1]]);
    put(PONG, &[&[1]]);
}

/// A counter's record has no samples.
fn put_record(machine: &Machine, at: u64, time: u64, samples: &[u16], accumulator: u64) {
    let samples: Vec<_> = samples.iter().flat_map(|sample| sample.to_be_bytes()).collect();
    machine.write_at(EXPORT, at + 2, &[&time.to_be_bytes()[..], &samples, &accumulator.to_be_bytes()].concat());
}

#[test]
fn reads_the_later_of_the_controllers_valid_buffers() {
    on_machine(|machine| {
        [0, BLOCK].into_iter().for_each(|block| add_controller(machine, block));
        let all = names("sensors_ppc");
        assert_eq!(all.len(), 2 * 21);
        assert_eq!(
            [0, 1, 9, 20, 21].map(|index| &all[index]),
            [
                "PWRSYS:occ=0",
                "PWRSYS:occ=0:min",
                "PWRSYS:occ=0:accumulator",
                "PROCPWRTHROT:occ=0:accumulator",
                "PWRSYS:occ=1"
            ]
        );
        put_record(machine, PING + POWER, 10, &[500; 9], 2000);
        put_record(machine, PING + THROTTLES, 10, &[], 4);
        put_record(machine, BLOCK + PONG + VOLTAGE, 10, &[9870; 9], 0);
        let power = ["PWRSYS:occ=0", "PWRSYS:occ=0:job_scheduler_max", "PWRSYS:occ=0:accumulator"];
        let mut set =
            started("sensors_ppc", &[&power[..], &["PROCPWRTHROT:occ=0:accumulator", "VOLTVDD:occ=1"]].concat());
        assert_eq!(values(&mut set), [500, 500, 0, 0, 987]);

        // Two seconds at 600 W, sampled at 2 kHz.
        put_record(machine, PONG + POWER, 11, &[600, 1, 2, 3, 4, 5, 6, 7, 650], 2000 + 600 * 4000);
        put_record(machine, PONG + THROTTLES, 11, &[], 9);
        assert_eq!(values(&mut set), [600, 650, 1200, 5, 987]);
        machine.write_at(EXPORT, PING, &[0]);
        put_record(machine, PING + POWER, 12, &[1; 9], 0);
        assert_eq!(values(&mut set), [600, 650, 1200, 5, 987]);
        machine.write_at(EXPORT, PONG, &[0]);
        assert_fails(&outcomes(&mut set)[0], &[EXPORT, "no valid reading"]);
    });
}

#[test]
fn refuses_a_block_of_another_version() {
    on_machine(|machine| {
        add_controller(machine, 0);
        machine.write_at(EXPORT, 4, &[2]);
        let error = tachos_counters::find("sensors_ppc:::PWRSYS:occ=0").unwrap_err();
        assert!(error.to_string().ends_with("occ_inband_sensors: the block at 0x0 is not of version 1"), "{error}");
    });
}
