//! net, infiniband, lustre, io and stealtime.

use std::io::{Read, Write};
use std::net::UdpSocket;
use std::process::{Command, Stdio};

use tachos_counters::{Options, Target};

use crate::machine::*;

fn set_interfaces(machine: &Machine, interfaces: &[(String, u64)]) {
    let line = |(name, base): &(String, u64)| {
        format!("\n{name:>6}:{}", Vec::from_iter((1..=16).map(|column| (base * column).to_string())).join("  "))
    };
    let title = "Inter-|   Receive   |  Transmit\n face |bytes    packets errs|bytes    packets errs";
    machine.write("proc/net/dev", format!("{title}{}", String::from_iter(interfaces.iter().map(line))));
}

#[test]
fn net_tells_interfaces_apart_however_many_there_are() {
    on_machine(|machine| {
        let mut interfaces: Vec<_> = (0..500).rev().map(|number| (format!("eth{number}"), 1 << 40)).collect();
        set_interfaces(machine, &interfaces);
        assert_eq!(names("net").len(), 500 * 16);
        assert_eq!(names("net")[7..9], ["eth499:rx:multicast", "eth499:tx:bytes"]);
        let mut set = started("net", &["eth1:rx:bytes", "eth1:tx:bytes", "eth1:tx:compressed", "eth10:rx:bytes"]);
        interfaces[498].1 += 3;
        set_interfaces(machine, &interfaces);
        assert_eq!(values(&mut set), [3, 27, 48, 0]);

        interfaces.remove(498);
        set_interfaces(machine, &interfaces);
        assert_fails(&outcomes(&mut set)[0], &["proc/net/dev", "no line for eth1"]);
        assert_eq!(outcomes(&mut set)[3], Ok(0));
        interfaces.push(("eth1".into(), 0));
        set_interfaces(machine, &interfaces);
        assert_fails(&outcomes(&mut set)[0], &["was reset"]);
        set.stop().unwrap();
        set.start().unwrap();
        interfaces[499].1 += 5;
        set_interfaces(machine, &interfaces);
        assert_eq!(values(&mut set), [5, 45, 80, 0]);
    });
}

#[test]
fn net_counts_what_crosses_the_real_loopback() {
    let socket = UdpSocket::bind("127.0.0.1:0").unwrap();
    let kernels =
        || std::fs::read_to_string("/sys/class/net/lo/statistics/tx_bytes").unwrap().trim().parse::<i64>().unwrap();
    let before = kernels();
    let mut set = started("net", &["lo:tx:bytes", "lo:tx:packets"]);
    (0..10).for_each(|_| _ = socket.send_to(&[0; 1000], socket.local_addr().unwrap()).unwrap());
    let counted = values(&mut set);
    assert!((10_000..=kernels() - before).contains(&counted[0]) && counted[1] >= 10, "{counted:?}");
}

#[test]
fn stealtime_is_in_microseconds_and_numbers_cpus_from_one() {
    on_machine(|machine| {
        let set_ticks = |first: u32, third: u32| {
            let line = |name, steal| format!("{name} 1 2 3 4 5 6 7 {steal} 9 10\n");
            let lines = [line("cpu ", first + third), line("cpu0", first), line("cpu2", third)];
            machine.write("proc/stat", lines.concat() + "intr 5 0 0\nctxt 77");
        };
        set_ticks(100, 200);
        assert_eq!(names("stealtime"), ["TOTAL", "CPU1", "CPU3"]);
        let mut set = started("stealtime", &["TOTAL", "CPU1", "CPU3"]);
        set_ticks(103, 250);
        assert_eq!(values(&mut set), [530_000, 30_000, 500_000]);
        machine.write("proc/stat", "cpu 1 2 3 4");
        assert_fails(&outcomes(&mut set)[0], &["proc/stat", "field 8 of the line for cpu is not a number"]);
    });
}

#[test]
fn stealtime_reads_the_real_kernels_file() {
    let kernels = || {
        let stat = std::fs::read_to_string("/proc/stat").unwrap();
        stat.split_whitespace().nth(8).unwrap().parse::<i64>().unwrap() * 10_000
    };
    let before = kernels();
    let stolen = values(&mut started("stealtime", &["TOTAL"]))[0];
    assert!((0..=kernels() - before).contains(&stolen));
}

const PORT: &str = "sys/class/infiniband/mlx5_0/ports/1";

#[test]
fn infiniband_has_papis_names_for_active_ports() {
    on_machine(|machine| {
        machine
            .write_all("sys/class/infiniband/mlx5_1/ports/1", &[("state", "1: DOWN"), ("counters/link_downed", "1")]);
        machine.write_all(
            PORT,
            &[("state", "4: ACTIVE"), ("hw_counters/lifespan", "10"), ("hw_counters/out_of_buffer", "0")],
        );
        let counters = format!("{PORT}/counters");
        machine.write_all(
            &counters,
            &[("port_xmit_data", "4294967000"), ("symbol_error", "65000"), ("VL15_dropped", "N/A (no PMA)")],
        );
        let all = ["_ext:lifespan", "_ext:out_of_buffer", "_ext:port_xmit_data", ":symbol_error"];
        assert_eq!(names("infiniband"), all.map(|name| format!("mlx5_0_1{name}")));
        let mut set =
            started("infiniband", &["mlx5_0_1:port_xmit_data", "mlx5_0_1:symbol_error", "mlx5_0_1_ext:lifespan"]);
        machine.write_all(&counters, &[("port_xmit_data", "4294968000"), ("symbol_error", "65002")]);
        assert_eq!(values(&mut set), [1000, 2, 10]);
        machine.write_all(&counters, &[("port_xmit_data", "12"), ("symbol_error", "65535")]);
        assert_fails(&outcomes(&mut set)[0], &["port_xmit_data", "was reset"]);
        assert_fails(&outcomes(&mut set)[1], &["symbol_error", "is full"]);
    });
}

#[test]
fn infiniband_keeps_both_widths_of_an_old_drivers_counter() {
    on_machine(|machine| {
        machine.write_all(
            PORT,
            &[("state", "4: ACTIVE"), ("counters/port_rcv_data", "1"), ("counters_ext/port_rcv_data", "1")],
        );
        let mut set = started("infiniband", &["mlx5_0_1_ext:port_rcv_data", "mlx5_0_1:port_rcv_data"]);
        machine.write_all(PORT, &[("counters/port_rcv_data", "3"), ("counters_ext/port_rcv_data", "8")]);
        assert_eq!(values(&mut set), [7, 2]);
    });
}

#[test]
fn infiniband_says_when_its_ports_are_down() {
    on_machine(|machine| {
        machine.write(&format!("{PORT}/state"), "2: INIT");
        assert_off("infiniband:::ANY", "no port of mlx5_0 is active", "subnet manager");
    });
}

#[test]
fn lustre_reads_old_clients_and_new_ones() {
    on_machine(|machine| {
        let (old, new) = ("proc/fs/lustre/llite/home-ffff8801", "sys/kernel/debug/lustre/llite/my-scratch-ffff9002");
        let title = "snapshot_time             1700000000.123456789 secs.nsecs\n";
        let set_file = |mount, file, lines: &str| machine.write(&format!("{mount}/{file}"), format!("{title}{lines}"));
        set_file(old, "stats", "read_bytes   2 samples [bytes] 1 9 10\nwrite_bytes   1 samples [bytes] 5 5 5");
        set_file(old, "read_ahead_stats", "hits     7\nread but discarded    40");
        // What has not happened yet has no line.
        set_file(new, "stats", "open     3 samples [usecs] 1 1 3 3");
        set_file(new, "read_ahead_stats", "");
        let papis = ["llread", "llwrite", "wrong_readahead"].map(|event| format!("home-ffff8801/stats_{event}"));
        assert_eq!(names("lustre")[..3], papis);
        let short = ["my-scratch_llread", "my-scratch-ffff9002_llwrite", "my-scratch_wrong_readahead"];
        let mut set = started("lustre", &[papis.each_ref().map(String::as_str), short].concat());
        set_file(old, "stats", "read_bytes   3 samples [bytes] 1 90 100\nwrite_bytes   2 samples [bytes] 5 6 11");
        set_file(old, "read_ahead_stats", "read but discarded    42");
        set_file(new, "stats", "read    1 samples [usecs] 8 8 8 64\nread_bytes    1 samples [bytes] 70 70 70 4900");
        set_file(new, "read_ahead_stats", "read_but_discarded    4 samples [pages]");
        assert_eq!(values(&mut set), [90, 6, 2, 70, 0, 4]);
        machine.write(&format!("{new}/stats"), "");
        assert_fails(&outcomes(&mut set)[4], &["stats", "no line for write_bytes"]);
    });
}

#[test]
fn lustre_says_when_its_statistics_are_hidden() {
    on_machine(|machine| {
        machine.write("sys/fs/lustre/llite/home-ffff8801/uuid", "a");
        assert_off("lustre:::ANY", "cannot see", "chmod a+x /sys/kernel/debug");
    });
}

#[test]
fn io_counts_the_process_and_not_its_own_reading() {
    on_machine(|_| {
        let all = ["rchar", "wchar", "syscr", "syscw", "read_bytes", "write_bytes", "cancelled_write_bytes"];
        assert_eq!(names("io"), all);
        let (mut reader, mut writer) = std::io::pipe().unwrap();
        // Starting a thread may read a file of the kernel's.
        std::thread::spawn(|| drop(vec![0_u8; 1])).join().unwrap();
        let mut set = started("io", &all);
        for round in 1..=3 {
            std::thread::scope(|scope| _ = scope.spawn(|| writer.write_all(&[0; 1000]).unwrap()));
            (0..2).for_each(|_| reader.read_exact(&mut [0; 400]).unwrap());
            assert_eq!(values(&mut set)[..4], [800 * round, 1000 * round, 2 * round, round]);
        }
    });
}

#[test]
fn io_counts_another_process_until_it_is_reaped() {
    let mut command = Command::new("sh");
    let mut child = command
        .args(["-c", "read go; head -c 70000 /dev/zero"])
        .stdin(Stdio::piped())
        .stdout(Stdio::piped())
        .spawn()
        .unwrap();
    let mut set =
        set_for(Options { target: Target::Process(child.id() as i32), ..Options::default() }, "io", &["wchar"]);
    set.start().unwrap();
    drop(child.stdin.take());
    child.stdout.take().unwrap().read_to_end(&mut vec![]).unwrap();
    assert_eq!(values(&mut set), [70_000]);
    child.wait().unwrap();
    assert_fails(&outcomes(&mut set)[0], &["/io", "No such process"]);
}
