use std::process::Command;

use crate::machine::*;

const CPU: &str = "sys/class/hwmon/hwmon2";

fn add_chips(machine: &Machine) {
    let files = [("name", "coretemp"), ("temp2_input", "45500"), ("temp2_label", "Core 0"), ("temp2_crit", "100000")];
    machine.write_all(CPU, &files);
    machine.write_all(CPU, &[("temp10_input", "-4000"), ("fan1_input", "1200"), ("in0_input", "1005")]);
}

#[test]
fn coretemp_reads_every_driver_in_the_kernels_units() {
    on_machine(|machine| {
        add_chips(machine);
        let old = "sys/class/hwmon/hwmon10/device";
        machine.write_all(old, &[("name", "meter"), ("power1_average", "95000000"), ("energy1_input", "10")]);
        let papis = ["hwmon2:in0_input", "hwmon2:temp2_input", "hwmon2:temp10_input", "hwmon2:fan1_input"];
        let all = [&papis[..], &["hwmon10:power1_average", "hwmon10:energy1_input"]].concat();
        assert_eq!(names("coretemp"), all);
        assert_eq!(listed("coretemp")[1].description, "Temperature of Core 0, from coretemp");
        let mut set = started("coretemp", &all);
        machine.write(&format!("{CPU}/temp2_input"), 61000);
        machine.write(&format!("{old}/energy1_input"), 35);
        assert_eq!(values(&mut set), [1005, 61000, -4000, 1200, 95_000_000, 25]);
    });
}

#[test]
fn a_sensor_whose_read_fails_has_no_value() {
    on_machine(|machine| {
        add_chips(machine);
        // It opens, and then each read fails, as with a sensor that is switched off.
        std::fs::create_dir(machine.path(&format!("{CPU}/temp3_input"))).unwrap();
        let found = outcomes(&mut started("coretemp", &["hwmon2:temp3_input", "hwmon2:fan1_input"]));
        assert_fails(&found[0], &["temp3_input", "os error"]);
        assert_eq!(found[1], Ok(1200));
    });
}

#[test]
fn lmsensors_agrees_with_the_sensors_command() {
    let prepare = |machine: &Machine, test: &mut Command| {
        add_chips(machine);
        machine.write("etc/sensors3.conf", "chip \"coretemp-*\"\nlabel in0 \"Main rail\"\ncompute in0 @*12, @/12");
        test.env("LD_PRELOAD", machine.compile("reroot.so", include_str!("reroot.c"), &["-shared", "-fPIC"]));
    };
    on_prepared_machine(prepare, |machine| {
        let peer = Command::new("sensors").arg("-u").output().expect("run `cargo xtask test`").stdout;
        let peer = String::from_utf8(peer).unwrap();
        let pairs = peer.lines().filter_map(|line| line.strip_prefix("  ")?.split_once(": "));
        let expected: Vec<_> = pairs.map(|(_, value)| value.replace('.', "").parse::<i64>().unwrap()).collect();
        let parts = [
            "Main_rail.in0_input",
            "fan1.fan1_input",
            "Core_0.temp2_input",
            "Core_0.temp2_crit",
            "temp10.temp10_input",
        ];
        let all = parts.map(|part| format!("coretemp-virtual-0.{part}"));
        assert_eq!(names("lmsensors"), all);
        let mut set = started("lmsensors", &all.each_ref().map(String::as_str));
        assert_eq!(values(&mut set), expected);
        assert_eq!(expected[..3], [12060, 1_200_000, 45500]);
        machine.write(&format!("{CPU}/fan1_input"), "");
        assert_fails(&outcomes(&mut set)[1], &["fan1_input", "Can't read"]);
    });
}

#[test]
fn a_library_that_is_not_where_papis_variable_says_is_named() {
    let prepare = |machine: &Machine, test: &mut Command| {
        add_chips(machine);
        test.env("PAPI_LMSENSORS_LIBNAME", machine.path("libnone.so"));
    };
    on_prepared_machine(prepare, |_| assert_off("lmsensors:::ANY", "libnone.so", "PAPI_LMSENSORS_ROOT"));
}
