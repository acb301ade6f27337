//! Against a real `pmcd` with Linux's agent.

use std::process::{Child, Command, Stdio};
use std::time::Duration;

use tachos_counters::{Error, Kind, find};

use crate::machine::*;

struct Daemon(Child);

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

fn start_daemon(machine: &Machine, test: &mut Command) -> Daemon {
    let files = format!("/var/tmp/tachos-tests-{}/pcp/usr/lib/pcp", rustix::process::geteuid().as_raw());
    let (socket, user) = (machine.path("socket"), Command::new("id").arg("-un").output().unwrap().stdout);
    machine.write("agents", format!("linux 60 dso linux_init {files}/pmdas/linux/pmda_linux.so"));
    let mut daemon = Command::new(format!("{files}/bin/pmcd"));
    daemon.current_dir(machine.path("")).stdout(Stdio::null());
    daemon.envs([("PCP_BINADM_DIR", format!("{files}/bin")), ("PCP_PMDAS_DIR", format!("{files}/pmdas"))]);
    daemon.envs(["PCP_RUN_DIR", "PCP_TMP_DIR"].map(|name| (name, machine.path(""))));
    daemon.args(["-f", "-A", "-c", "agents", "-l", "log", "-i", "127.0.0.1", "-p", "0", "-s"]).arg(&socket);
    daemon.args(["-n", &format!("{files}/pmns/root_linux"), "-U", str::from_utf8(&user).unwrap().trim()]);
    let daemon = Daemon(daemon.spawn().expect("run `cargo xtask test`"));
    let is_up = |_| {
        std::thread::sleep(Duration::from_millis(10));
        socket.exists()
    };
    assert!((0..6000).any(is_up), "{}", machine.read("log"));
    test.env("PMCD_SOCKET", socket).env("DAEMON", daemon.0.id().to_string());
    daemon
}

fn switches() -> i64 {
    let text = std::fs::read_to_string("/proc/stat").unwrap();
    text.lines().find_map(|line| line.strip_prefix("ctxt ")?.parse().ok()).unwrap()
}

#[test]
fn metrics_agree_with_the_kernel_and_a_dead_daemon_gives_no_value() {
    on_prepared_machine(start_daemon, |_| {
        let before = switches();
        let mut set = started("pcp", &["kernel.all.pswitch", "hinv.pagesize", "kernel.percpu.cpu.user:cpu0"]);
        (0..100).for_each(|_| std::thread::sleep(Duration::from_micros(100)));
        let read = values(&mut set);
        assert!(
            (100..=switches() - before).contains(&read[0]) && read[1] == rustix::param::page_size() as i64,
            "{read:?}"
        );

        let load = listed("pcp").into_iter().find(|info| info.name == "kernel.all.load:1 minute").unwrap();
        assert!(load.is_real && load.kind == Kind::Level);
        assert!(
            matches!(find("pcp:::kernel.all.pswich"), Err(Error::Unknown { nearest, .. }) if nearest[0].ends_with("pswitch"))
        );
        assert!(find("pcp:::kernel.uname.release").unwrap_err().to_string().contains("not a number"));

        let script = "kill -KILL $DAEMON; until grep -q ') Z' /proc/$DAEMON/stat; do sleep 0.01; done";
        assert!(Command::new("sh").args(["-c", script]).status().unwrap().success());
        assert!(outcomes(&mut set).iter().all(Result::is_err));
    });
}

#[test]
fn with_no_daemon_the_source_says_how_to_start_one() {
    let nowhere = |machine: &Machine, test: &mut Command| _ = test.env("PMCD_SOCKET", machine.path("absent"));
    on_prepared_machine(nowhere, |_| {
        assert!(matches!(find("pcp:::hinv.ncpu"), Err(Error::Unavailable { fix, .. }) if fix.contains("start pmcd")));
    });
}
