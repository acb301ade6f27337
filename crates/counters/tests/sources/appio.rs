use std::fs::File;
use std::io::{Read, Seek, SeekFrom, Write};
use std::os::unix::net::UnixStream;

use tachos_counters::{EventSet, Options, Target, find};

use crate::machine::*;

#[test]
fn a_threads_own_calls_are_counted_exactly() {
    on_machine(|machine| {
        let path = machine.path("file");
        let mut writing =
            started("appio", &["WRITE_BYTES", "WRITE_CALLS", "WRITE_BLOCK_SIZE", "OPEN_CALLS", "OPEN_ERR", "OPEN_FDS"]);
        let mut reading = started("appio", &["READ_BYTES", "READ_CALLS", "READ_SHORT", "READ_EOF", "SEEK_CALLS"]);
        let mut file = File::options().create_new(true).read(true).write(true).open(&path).unwrap();
        (0..10).for_each(|_| file.write_all(&[0; 100]).unwrap());
        File::open(machine.path("absent")).unwrap_err();
        std::thread::scope(|scope| {
            _ = scope.spawn(|| std::fs::write(machine.path("other"), "another thread's").unwrap())
        });
        file.seek(SeekFrom::Start(0)).unwrap();
        assert_eq!([0; 3].map(|_| file.read(&mut [0; 600]).unwrap()), [600, 400, 0]);
        assert_eq!(values(&mut writing), [1000, 10, 100, 2, 1, 1]);
        assert_eq!(values(&mut reading), [1000, 3, 1, 1, 1]);
        drop(file);
        assert_eq!(values(&mut writing)[5], 0);
    });
}

#[test]
fn a_call_that_would_block_keeps_its_error() {
    on_machine(|_| {
        let (mut near, mut far) = UnixStream::pair().unwrap();
        near.set_nonblocking(true).unwrap();
        let mut set = started("appio", &["RECV_BYTES", "RECV_CALLS", "RECV_ERR", "RECV_WOULD_BLOCK"]);
        assert_eq!(near.read(&mut [0; 8]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
        far.write_all(b"hello").unwrap();
        assert_eq!(near.read(&mut [0; 8]).unwrap(), 5);
        assert_eq!(values(&mut set), [5, 2, 1, 1]);

        let mut another = EventSet::new(Options { target: Target::Process(1), ..Options::default() });
        assert!(another.add(&find("appio:::READ_BYTES").unwrap()).unwrap_err().to_string().contains("only its own"));
    });
}
