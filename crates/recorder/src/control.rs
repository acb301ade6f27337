//! Steers a running recording from another process.

use std::path::Path;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use tachos_journal::{Host, Reader};
use tachos_wire::handshake::{self, Request};

use crate::{Error, failed_to};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Order {
    Pause,
    Resume,
}

/// Returns once the order is in force for every process of the job, and says whether that is being recorded.
pub fn send_order(journal: &Path, order: Order) -> Result<bool, Error> {
    let (reader, session) = Reader::open(journal)?;
    let connection = match handshake::connect(session.folder()) {
        Ok(connection) => connection,
        Err(_) if !reader.is_live(&session) => return Err(Error::NotRunning(journal.into())),
        Err(_) if !session.host.shares_files_with(&Host::this()) => {
            return Err(Error::Elsewhere(session.host.hostname));
        }
        Err(error) => return Err(Error::System("reach the recorder", error)),
    };
    let request = if order == Order::Pause { Request::Pause } else { Request::Resume };
    handshake::send(&connection, &request, None).map_err(failed_to("reach the recorder"))?;
    let patience = Timespec { tv_sec: 10, tv_nsec: 0 };
    poll(&mut [PollFd::new(&connection, PollFlags::IN)], Some(&patience))
        .map_err(failed_to("wait for the recorder"))?;
    match handshake::receive(&connection) {
        Ok(Some((state, _))) => Ok(state == Request::Resume),
        _ => Err(Error::NoAnswer),
    }
}
