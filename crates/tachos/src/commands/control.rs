use std::path::Path;

use anyhow::{Result, bail};
use tachos_recorder::{Error, send_order};

use crate::arguments::{Control, Order};
use crate::{show, source};

pub fn control(Control { file, order }: &Control) -> Result<()> {
    if !file.is_dir() {
        return steer(&source::journal_of(file).ok_or_else(|| Error::NotRunning(file.clone()))?, *order);
    }
    let journals = source::journals_in(file)?;
    let steer_one = |journal: &Path| {
        steer(journal, *order).inspect_err(|error| show::tell(format_args!("{}: {error:#}", journal.display())))
    };
    match journals.iter().filter(|journal| steer_one(journal).is_err()).count() {
        _ if journals.is_empty() => Err(Error::NotRunning(file.clone()).into()),
        0 => Ok(()),
        failed => bail!("{failed} of {} ranks did not get the order", journals.len()),
    }
}

fn steer(journal: &Path, order: Order) -> Result<()> {
    let order = match order {
        Order::Pause => tachos_recorder::Order::Pause,
        Order::Resume => tachos_recorder::Order::Resume,
    };
    if !send_order(journal, order)? && order == tachos_recorder::Order::Resume {
        show::tell(format_args!("resumed, but --delay, --duration or --period still holds the recording back"));
    }
    Ok(())
}
