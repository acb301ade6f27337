use anyhow::Result;
use tachos_recorder::{Error, send_order};

use crate::arguments::{Control, Order};
use crate::{show, source};

pub fn control(arguments: &Control) -> Result<()> {
    let journal = source::journal_of(&arguments.file).ok_or_else(|| Error::NotRunning(arguments.file.clone()))?;
    let order = match arguments.order {
        Order::Pause => tachos_recorder::Order::Pause,
        Order::Resume => tachos_recorder::Order::Resume,
    };
    if !send_order(&journal, order)? && order == tachos_recorder::Order::Resume {
        show::tell(format_args!("resumed, but --delay, --duration or --period still holds the recording back"));
    }
    Ok(())
}
