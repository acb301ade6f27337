use std::time::Duration;

use tachos_counters::{Error, Options, Value};

use crate::machine::*;

const PACKAGE: &str = "sys/class/powercap/intel-rapl:1";
const ENERGY: &str = "sys/class/powercap/intel-rapl:1/energy_uj";
const CAP: &str = "sys/class/powercap/intel-rapl:1/constraint_0_power_limit_uw";

/// A laptop's, where the platform's zone comes first.
fn add_zones(machine: &Machine, highest: &str) {
    let zone = |folder: &str, name| {
        machine.write_all(folder, &[("name", name), ("energy_uj", "100000"), ("max_energy_range_uj", highest)]);
    };
    zone("sys/class/powercap/intel-rapl:0", "psys");
    zone(PACKAGE, "package-0");
    zone("sys/class/powercap/intel-rapl:1:0", "dram");
    zone("sys/class/powercap/intel-rapl-mmio:0", "package-0");
    machine.write("sys/class/powercap/intel-rapl/enabled", 1);
    machine.write_all(PACKAGE, &[("constraint_0_time_window_us", "27983872"), ("enabled", "1")]);
    machine.write(CAP, 45_000_000);
}

#[test]
fn powercap_names_zones_by_their_packages() {
    on_machine(|machine| {
        add_zones(machine, "262143328850");
        let package = ["ENERGY_UJ", "MAX_ENERGY_RANGE_UJ", "POWER_LIMIT_A_UW", "TIME_WINDOW_A_US", "ENABLED", "NAME"];
        assert_eq!(names("powercap")[..6], package.map(|name| format!("{name}:ZONE0")));
        assert_eq!(names("powercap").len(), 12);
        let memory = listed("powercap").into_iter().find(|info| info.name == "NAME:ZONE0_SUBZONE0").unwrap();
        assert_eq!(memory.description, "dram");
        let mut set =
            started("powercap", &["ENERGY_UJ:ZONE0", "energy_uj:zone0_subzone0", "ENERGY_UJ:PSYS", "ENABLED:ZONE0"]);
        machine.write(ENERGY, 100_700);
        machine.write("sys/class/powercap/intel-rapl:1:0/energy_uj", 100_020);
        assert_eq!(values(&mut set), [700, 20, 0, 1]);
    });
}

/// Until a thread other than the test's has read twice more, and so has seen what was written last.
fn wait_for_poller() {
    let reads = || {
        let tasks = std::fs::read_dir("/proc/self/task").unwrap().map(|task| task.unwrap().path());
        let mut pollers = tasks.filter(|task| std::fs::read(task.join("comm")).unwrap() == b"tachos-counters\n");
        let account = std::fs::read_to_string(pollers.next()?.join("io")).unwrap();
        account.lines().find_map(|line| line.strip_prefix("syscr: ")?.parse::<u64>().ok())
    };
    let mut counts = (0..50_000).filter_map(|_| {
        std::thread::sleep(Duration::from_millis(1));
        reads()
    });
    let first = counts.next().expect("no thread follows the counter");
    assert!(counts.any(|count| count >= first + 2));
}

#[test]
fn energy_that_wraps_five_times_between_two_reads_stays_right() {
    on_machine(|machine| {
        add_zones(machine, "999999");
        let mut set = started("powercap", &["ENERGY_UJ:ZONE0"]);
        for step in 1..=9 {
            machine.write_at(ENERGY, 0, format!("{:06}", (100_000 + step * 600_000) % 1_000_000).as_bytes());
            wait_for_poller();
        }
        assert_eq!(values(&mut set), [5_400_000]);
    });
}

#[test]
fn a_failed_read_of_energy_is_an_error_and_costs_nothing_later() {
    on_machine(|machine| {
        add_zones(machine, "262143328850");
        let mut set = started("powercap", &["ENERGY_UJ:ZONE0", "POWER_LIMIT_A_UW:ZONE0"]);
        for text in ["", "-1", "12 joules"] {
            machine.write(ENERGY, text);
            assert_fails(&outcomes(&mut set)[0], &[ENERGY, "is not a number"]);
            assert_eq!(outcomes(&mut set)[1], Ok(45_000_000));
        }
        machine.write(ENERGY, 100_005);
        assert_eq!(values(&mut set)[0], 5);
    });
}

#[test]
fn only_a_cap_is_written_and_only_when_asked() {
    on_machine(|machine| {
        add_zones(machine, "262143328850");
        let changed = || machine.path(CAP).metadata().unwrap().modified().unwrap();
        let before = changed();
        let mut set = started("powercap", &["POWER_LIMIT_A_UW:ZONE0", "ENABLED:ZONE0", "ENERGY_UJ:ZONE0"]);
        set.stop().unwrap();
        assert!(set.write(0, Value::Integer(-5)).is_err());
        assert_eq!(
            [1, 2].map(|index| set.write(index, Value::Integer(0))),
            [Err(Error::ReadOnly), Err(Error::ReadOnly)]
        );
        assert_eq!(changed(), before);
        set.write(0, Value::Integer(9_000_000)).unwrap();
        assert_eq!(machine.read(CAP), "9000000");
    });
}

#[test]
fn forbidden_files_give_the_command_that_allows_them() {
    on_machine(|machine| {
        add_zones(machine, "262143328850");
        std::fs::set_permissions(machine.path(CAP), std::os::unix::fs::PermissionsExt::from_mode(0o444)).unwrap();
        machine.restrict(ENERGY, 0o000);
        let command = format!("chmod a+r {}", machine.path(ENERGY).display());
        assert_off("powercap:::ENERGY_UJ:ZONE0", "may not read", &command);
        let mut set = set_for(Options::default(), "powercap", &["POWER_LIMIT_A_UW:ZONE0"]);
        assert!(set.write(0, Value::Integer(1)).unwrap_err().to_string().contains("chmod a+w"));
    });
}

const SKYLAKE_SERVER: &str = "ven0000fam0006mod0055";
const ZEN_3: &str = "ven0002fam0019mod0001";

/// Each CPU is a package and a core.
fn add_cpus(machine: &Machine, model: &str, cpus: &[(u8, u8)]) {
    machine.write("sys/devices/system/cpu/modalias", format!("cpu:type:x86,{model}:feature:,0000,0001"));
    machine.write("sys/devices/system/cpu/online", format!("0-{}", cpus.len() - 1));
    for (cpu, (package, core)) in cpus.iter().enumerate() {
        machine.write(&format!("sys/devices/system/cpu/cpu{cpu}/topology/physical_package_id"), package);
        machine.write(&format!("sys/devices/system/cpu/cpu{cpu}/topology/core_id"), core);
    }
}

fn set_register(machine: &Machine, cpu: u8, register: u64, bytes: &[u8]) {
    machine.write_at(&format!("dev/cpu/{cpu}/msr"), register, bytes);
}

#[test]
fn rapl_reads_intels_registers() {
    on_machine(|machine| {
        add_cpus(machine, SKYLAKE_SERVER, &[(0, 0), (1, 0)]);
        for cpu in 0..2 {
            set_register(machine, cpu, 0, &[0; 0x660]);
            // Steps of 1/8 W, 2⁻¹⁴ J and 2⁻¹⁰ s.
            set_register(machine, cpu, 0x606, &[3, 14, 10]);
            set_register(machine, cpu, 0x611, &(u32::MAX - 99).to_le_bytes());
            set_register(machine, cpu, 0x619, &7_u32.to_le_bytes());
        }
        let stems =
            ["THERMAL_SPEC", "MINIMUM_POWER", "MAXIMUM_POWER", "MAXIMUM_TIME_WINDOW", "PACKAGE_ENERGY", "DRAM_ENERGY"];
        let papis = ["_CNT", ""].map(|raw| stems.map(|stem| [0, 1].map(|at| format!("{stem}{raw}:PACKAGE{at}"))));
        assert_eq!(names("rapl"), papis.as_flattened().as_flattened());
        let energies = ["PACKAGE_ENERGY:PACKAGE0", "PACKAGE_ENERGY:PACKAGE1", "PACKAGE_ENERGY_CNT:PACKAGE1"];
        let mut set = started("rapl", &[&energies[..], &["DRAM_ENERGY:PACKAGE0"]].concat());
        set_register(machine, 1, 0x611, &(3 * 16384 - 100_u32).to_le_bytes());
        // This model's memory has steps of its own.
        set_register(machine, 0, 0x619, &(7 + 65536_u32).to_le_bytes());
        assert_eq!(values(&mut set), [0, 3_000_000_000, 3 * 16384, 1_000_000_000]);

        // In a plain file, neighbouring registers share bytes.
        drop(set);
        set_register(machine, 0, 0x614, &[1324_u16, 600, 2000, 512].map(u16::to_le_bytes).concat());
        let set = started("rapl", &["THERMAL_SPEC:PACKAGE0", "MAXIMUM_POWER:PACKAGE0", "MAXIMUM_TIME_WINDOW:PACKAGE0"]);
        let limits: Vec<_> = set.readings().map(|reading| reading.unwrap().value).collect();
        assert_eq!(limits, [165.5, 250.0, 0.5].map(Value::Real));
        assert!(set.events().all(|event| event.info.is_real));
    });
}

#[test]
fn rapl_adds_up_amds_cores_and_not_their_threads() {
    on_machine(|machine| {
        add_cpus(machine, ZEN_3, &[(0, 0), (0, 1), (0, 0), (0, 1)]);
        // The cores' register is the units' from its second byte on.
        let set_cores =
            |cpu, joules: u8| set_register(machine, cpu, 0xC001_0299, &[3, 16, 10, joules, 0, 0, 0, 0, 0, 0]);
        (0..4).for_each(|cpu| set_cores(cpu, 0));
        let mut set = started("rapl", &["PP0_ENERGY:PACKAGE0", "PACKAGE_ENERGY_CNT:PACKAGE0"]);
        (0..4).for_each(|cpu| set_cores(cpu, 2 + cpu % 2));
        assert_eq!(values(&mut set), [5_000_000_000, 2 << 8]);
        std::fs::write(machine.path("dev/cpu/1/msr"), "").unwrap();
        assert_fails(&outcomes(&mut set)[0], &["dev/cpu/1/msr", "0xc001029a"]);
    });
}

#[test]
fn rapl_says_how_to_reach_forbidden_registers() {
    on_machine(|machine| {
        add_cpus(machine, SKYLAKE_SERVER, &[(0, 0)]);
        set_register(machine, 0, 0, &[1; 0x660]);
        machine.restrict("dev/cpu/0/msr", 0o000);
        assert_off("rapl:::PACKAGE_ENERGY:PACKAGE0", "may not read", "modprobe rapl");
    });
}

/// The kernel's CPU clock stands in for the counter, at a nanojoule a nanosecond.
#[test]
fn rapl_falls_back_on_the_power_pmu() {
    on_machine(|machine| {
        add_cpus(machine, ZEN_3, &[(0, 0)]);
        let pmu = "sys/bus/event_source/devices/power";
        machine.write_all(pmu, &[("type", "1"), ("cpumask", "0"), ("format/event", "config:0-7")]);
        let event = [("energy-pkg", "event=0x00"), ("energy-pkg.scale", "1e-9"), ("energy-pkg.unit", "Joules")];
        machine.write_all(&format!("{pmu}/events"), &event);
        assert_eq!(names("rapl"), ["PACKAGE_ENERGY:PACKAGE0"]);
        if tachos_counters::find("cpu-clock:cpu=0").and_then(|event| event.check()).is_err() {
            return assert_off("rapl:::PACKAGE_ENERGY:PACKAGE0", "", "");
        }
        let began = std::time::Instant::now();
        let mut set = started("rapl", &["PACKAGE_ENERGY:PACKAGE0"]);
        std::thread::sleep(Duration::from_millis(50));
        let energy = values(&mut set)[0];
        assert!((45_000_000..began.elapsed().as_nanos() as i64 * 11 / 10).contains(&energy), "{energy}");
    });
}
