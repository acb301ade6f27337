//! The rows that only an import writes.

use rusqlite::OptionalExtension;

use crate::record::CORRELATION_BITS;
use crate::rows::*;
use crate::writer::extdata;
use crate::{Result, Writer};

/// The tool's own number stays beside the trace's, so that a row can be found again in the input.
fn correlation(link: u64) -> i64 {
    (link % (1 << CORRELATION_BITS)) as i64
}

impl Writer {
    /// The node's agent of this index, made if there is none.
    pub(super) fn numbered_agent(&mut self, process: ProcessId, index: i64, kind: &str, name: &str) -> Result<AgentId> {
        let (find, key) =
            ("SELECT id FROM rocpd_info_agent WHERE nid = ? AND absolute_index = ?", (process.node.0, index));
        let found = self.inserter.connection().prepare_cached(find)?.query_row(key, |row| row.get(0)).optional()?;
        let sql = "INSERT INTO rocpd_info_agent_$ (nid, pid, type, absolute_index, logical_index, type_index, uuid,
            name, model_name, product_name, user_name, vendor_name) VALUES (?1, ?2, ?3, ?4, ?4, ?4, 0, ?5, ?5, ?5, ?5, '')";
        found.map_or_else(|| self.execute(sql, (process.node.0, process.id, kind, index, name)), Ok).map(AgentId)
    }

    pub(super) fn issuing_event(
        &mut self,
        category: StringId,
        name: StringId,
        traits: Traits,
        link: u64,
    ) -> Result<(EventId, LinkId)> {
        self.last_link += 1;
        let ids = [self.last_link, 0, correlation(link)];
        let event = match traits == Traits::default() {
            true => self.own_event(category, ids),
            false => self.event_with_traits(category, Some(name), traits, ids),
        };
        Ok((event?, LinkId(self.last_link)))
    }

    pub(super) fn linked_event(&mut self, category: StringId, issuer: Option<LinkId>, link: u64) -> Result<EventId> {
        let issuer = issuer.map_or(0, |issuer| issuer.0);
        self.own_event(category, [issuer, issuer, correlation(link)])
    }

    pub(super) fn region_with(
        &mut self,
        thread: ThreadId,
        span: Span,
        name: StringId,
        event: EventId,
        arguments: &str,
    ) -> Result<()> {
        let (process, extdata) = (thread.process, self.described_regions.text(&extdata(arguments)));
        let row = [process.node.0, process.id, thread.id, span.start, span.end, name.0, event.0, extdata];
        self.described_regions.push(&mut self.inserter, row)
    }
}
