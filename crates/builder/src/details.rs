//! What is known of a call besides its name and times.

use std::rc::Rc;

use tachos_trace::{Count, EventId, Result};
use tachos_wire::record::{Message, TransferKind, Value};

use crate::correlation::{Issued, Launch};
use crate::counts::KernelCounts;
use crate::devices::Effect;
use crate::inventory::Call;
use crate::output::Output;
use crate::process::Shared;

/// More than any function has.
pub const ARGUMENT_LIMIT: usize = 64;

#[derive(Clone, Default)]
pub struct Details {
    pub effects: Vec<Effect>,
    pub arguments: Vec<(Rc<str>, Value)>,
    /// Its correlation number, and whether work is awaited.
    pub issue: Option<(u64, bool)>,
    pub copying: (Option<TransferKind>, u64),
    pub counts: Vec<(Rc<str>, Count)>,
    pub kernel_counts: KernelCounts,
    pub messages: Vec<Message>,
}

impl Details {
    pub fn write(self, output: &mut Output, process: &mut Shared, call: Call, event: EventId) -> Result<()> {
        let (mut addresses, mut grid, mut workgroup, mut is_in_workgroups) = ([0; 2], [0; 3], [0; 3], false);
        for (position, (name, value)) in (0..).zip(self.arguments) {
            match value {
                Value::From(address) => addresses[0] = address,
                Value::To(address) => addresses[1] = address,
                Value::Workgroups(counts) => (grid, is_in_workgroups) = (counts, true),
                Value::Grid(sizes) => grid = sizes,
                Value::Workgroup(sizes) => workgroup = sizes,
                _ => {}
            }
            let (kind, text) = match value {
                Value::Integer(number) => ("int", number.to_string()),
                Value::Size(number) => ("size_t", number.to_string()),
                Value::Pointer(address) | Value::From(address) | Value::To(address) => {
                    ("void*", format!("{address:#x}"))
                }
                Value::Workgroups([x, y, z]) | Value::Grid([x, y, z]) | Value::Workgroup([x, y, z]) => {
                    ("dim3", format!("{{z={z}, y={y}, x={x}}}"))
                }
            };
            output.spend(0);
            output.writer.argument(event, position, kind, &name, &text)?;
        }
        self.effects.into_iter().try_for_each(|effect| process.devices.apply(output, call, effect))?;
        let Some((correlation, is_awaited)) = self.issue else { return Ok(()) };
        let launch = Launch { grid, workgroup, is_in_workgroups };
        let counts = (!self.kernel_counts.is_empty()).then(|| Box::new(self.kernel_counts.into()));
        let issued = Issued { call, addresses, launch, copying: self.copying, is_awaited, counts };
        process.correlations.issue(output, correlation, issued)
    }
}
